"""The velocity's gradient at nodes and probes, and what follows from it at a point."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._basis import contract_all, nodes, tables
from .._mesh import Probes
from .._operators import Operator
from .equations import Fluid


def _by_cell(operator: Operator, fluid: Fluid, v: Array) -> Float[Array, "cells nodes n n"]:
    """Extrapolate ∇v from the Gauss points to the nodes: it is 0/0 on the axis, or in a corner."""
    space, geometry = operator._spaces[0], operator._geometry
    sampled = jnp.moveaxis(space._sample(fluid.gradient, v, geometry), 1, -1)
    outward = tables(geometry.rule.points, (nodes(space.degree),) * space.mesh.dim)
    return jnp.moveaxis(contract_all(outward, sampled, -1), -1, 1)


def gradient_at(
    operator: Operator, fluid: Fluid, v: Array, probes: Probes | None
) -> Float[Array, "count n n"]:
    """Return ∇v at probes, or at the velocity's nodes. Between cells it is the mean of them all."""
    space, by_cell = operator._spaces[0], _by_cell(operator, fluid, v)
    if probes is not None:
        space.mesh._check_probes(probes)
        hit = space._devices.pick(by_cell, space.mesh._rows(probes._cells))
        return probes._average(probes._interpolate(hit, space.degree))

    def total(by_cell: Array) -> Array:
        masked = space.mesh._topology.cells.masked(by_cell)
        return space._nodal.apart(space._nodal.cell_nodes.add(masked))[0]

    return total(by_cell) / jnp.maximum(total(jnp.ones_like(by_cell[..., :1, :1])), 1)


def safe_root(squared: Array) -> Array:
    """Return the square root, with the derivative 0 at 0."""
    return jnp.where(squared == 0, 0, jnp.sqrt(jnp.where(squared == 0, 1, squared)))


def shear_rate(fluid: Fluid, gradient: Array) -> Array:
    return safe_root(jnp.sum((gradient + gradient.T) ** 2) / 2)


def axial(matrix: Array) -> Array:
    """Return a × b from the outer product of b and a; in 2D its one component."""
    spin = matrix - matrix.T
    return spin[1, 0] if len(spin) == 2 else jnp.stack([spin[2, 1], spin[0, 2], spin[1, 0]])


def vorticity(fluid: Fluid, gradient: Array) -> Array:
    return axial(gradient[:2, :2] if fluid.axisymmetric else gradient)


def wall_shear(fluid: Fluid, gradient: Array, normal: Array) -> Array:
    """Return the tangential part of −σ n. `normal` need not have length 1."""
    dim, normal = len(normal), normal / jnp.linalg.norm(normal)
    friction = fluid.viscosity(gradient) * (gradient + gradient.T)
    traction = -(friction[:dim, :dim] * normal[None]).sum(1)
    return traction - (traction * normal).sum() * normal

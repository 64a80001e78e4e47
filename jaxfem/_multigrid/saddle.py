"""What multigrid needs to know of a saddle point, which it reads off the point function.

A space that is discontinuous, or of lower degree than another, may hold Lagrange multipliers, such
as a pressure. The others are primal. Where no primal equation has the multiplier in its flux, or
its gradient in its source, all that is derived here is zero.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._mesh import adjugate
from .._operators import Fields, FieldValue, Integrand, PerRow, Values, WeakForm
from .._space import cell_frames, multipliers


def cell_metrics(form: WeakForm) -> Array:
    """Return ∂ξ/∂x at the centre of each cell."""
    known = [space._frames for space in form.spaces if space._frames is not None]
    return (known[0] if known else cell_frames(form.spaces[0].mesh))[:, 1:]


class Coupling(NamedTuple):
    """The coefficients of those Oseen equations which, at one point, act on a multiplier alike."""

    strength: Array  # 1 for those equations themselves
    viscosity: Array  # their 2η
    reaction: Array
    wind: Array

    def compliance(self, metric: Array, degree: int) -> Array:
        """Return the factor with which the multiplier's mass bounds the Schur complement."""
        resistance = self.viscosity + self.reaction / (degree**4 * (metric**2).sum())
        return _ratio(self.strength, resistance)

    def diffusion(self, metric: Array) -> Array:
        """Return the diffusivity that stabilises equal orders. With less, the cycle overshoots."""
        axes, sign = range(len(metric)), jnp.sign(self.viscosity + self.reaction)
        viscous = 1.5 * len(axes) * abs(self.viscosity)
        inertial = jnp.sqrt(((metric * self.wind[None]).sum(1) ** 2).sum()) + 6 * abs(self.reaction)
        gram = lambda i, j: (metric[:, i] * metric[:, j]).sum()
        # Scaled, since a determinant in SI units can leave the range of float32.
        scale = _ratio(1, viscous * gram(0, 0) + inertial)
        rows = [[(viscous * gram(i, j) + (i == j) * inertial) * scale for j in axes] for i in axes]
        cofactors, determinant = adjugate(rows)
        return jnp.array(cofactors) * _ratio(sign * self.strength * scale, determinant)


def _ratio(numerator: Any, denominator: Array) -> Array:
    return jnp.where(denominator != 0, numerator / jnp.where(denominator != 0, denominator, 1), 0)


def _coupling(
    linear: Callable[[Values], Values], like: Values, which: int, unit: Array
) -> Coupling:
    """Probe a linear integrand, for the component `unit` of the field `which`."""
    zero, dim = jax.tree.map(jnp.zeros_like, like), like[0].grad.shape[-1]
    only = lambda field: (*zero[:which], field, *zero[which + 1 :])
    without = lambda fields: (*fields[:which], zero[which], *fields[which + 1 :])
    inner = lambda a, b: sum(map(lambda x, y: (x * y).sum(), a, b))
    axes = np.eye(dim, dtype=unit.dtype)
    along = lambda value, axis: value[..., None] * axis.reshape(*[1] * value.ndim, dim)
    each_axis = lambda probe: jax.vmap(lambda axis: linear(probe(axis)), out_axes=-1)(axes)

    # The gradient's share is integrated by parts, so both ways to write ∇p are alike.
    by_value = linear(only(FieldValue(unit, zero[which].grad)))
    by_slope = each_axis(lambda axis: only(FieldValue(zero[which].value, along(unit, axis))))
    pairs = enumerate(zip(by_value, by_slope, strict=True))
    pattern = [(a.grad - b.value) * (i != which) for i, (a, b) in pairs]
    size = inner(pattern, pattern)
    strained = linear(tuple(FieldValue(z.value, g) for z, g in zip(zero, pattern, strict=True)))
    moved = jax.vmap(linear, -1, -1)(
        tuple(FieldValue(g, jnp.zeros((*g.shape, dim), g.dtype)) for g in pattern)
    )
    divergence = strained[which].value - jnp.trace(moved[which].grad, 0, -2, -1)
    viscosity = inner([each.grad for each in strained], pattern)
    reaction = inner([each.value for each in moved], pattern)
    # The primal components that the multiplier acts on.
    acted = [abs(g).sum(-1) for g in pattern]
    sloped = lambda axis: without(
        tuple(FieldValue(z.value, along(a, axis)) for z, a in zip(zero, acted, strict=True))
    )
    carried = [each.value for each in each_axis(sloped)]
    wind = sum(
        (c * a[..., None]).reshape(-1, dim).sum(0) for c, a in zip(carried, acted, strict=True)
    )
    share = _ratio(1, jnp.asarray(size))
    strength = (divergence * unit).sum() / dim
    return Coupling(strength, viscosity * share, reaction * share, wind * share)


class _Augmented(eqx.Module):
    """A linear integrand with a term added to the equation of each multiplier."""

    integrand: Integrand
    metric: Any  # a `PerRow`
    flags: tuple[bool, ...] = eqx.field(static=True)
    degree: int | None = eqx.field(static=True)  # None adds diffusion; the primal degree, mass

    def __call__(self, fields: Values, x: Array, normal: Array) -> Values:
        linear = jax.jit(lambda fields: self.integrand(fields, x, normal))
        results = list(linear(fields))
        for which in np.flatnonzero(self.flags).tolist():
            (value, grad), (source, flux) = fields[which], results[which]
            for unit in np.eye(value.size, dtype=value.dtype).reshape(-1, *value.shape):
                coupling = _coupling(linear, fields, which, jnp.asarray(unit))
                if self.degree is None:
                    diffusion = coupling.diffusion(self.metric)
                    flux -= unit[..., None] * jnp.matmul(grad, diffusion, precision="highest")
                else:
                    source -= unit * coupling.compliance(self.metric, self.degree) * value
            results[which] = FieldValue(source, flux)
        return tuple(results)


def _augmented(form: WeakForm, degree: int | None) -> WeakForm:
    if not any(flags := multipliers(form.spaces)):
        return form
    metric = PerRow(cell_metrics(form))
    return form.with_cell_integrand(lambda integrand: _Augmented(integrand, metric, flags, degree))


def with_schur_mass(form: WeakForm) -> WeakForm:
    """Add to a linear form, for each multiplier, a mass matrix like its Schur complement."""
    return _augmented(form, max(space.degree for space in form.spaces))


def field_scales(form: WeakForm, fields: Fields) -> tuple[Array, ...]:
    """Return each field's factor on unknowns and equations that makes its diagonal about 1."""

    def scale(diagonal: Array) -> Array:
        counted = jnp.isfinite(diagonal) & (diagonal != 0)
        logarithms = jnp.log(abs(jnp.where(counted, diagonal, 1)))
        return jnp.exp(-logarithms.sum() / jnp.maximum(2 * counted.sum(), 1).astype(diagonal.dtype))

    return tuple(map(scale, with_schur_mass(form.linearized(fields)).lumped_diagonal(fields)))


def stabilised(form: WeakForm) -> WeakForm:
    """Add to a linear form the diffusion that makes multipliers stable beside degree 1."""
    return _augmented(form, None)

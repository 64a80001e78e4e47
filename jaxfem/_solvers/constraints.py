"""Linear constraints on a flat vector of unknowns: prescribed values, and zero means."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._operators.coefficients import FieldValue
from .._operators.weak_form import Fields, Integrand, Term, Values, WeakForm
from .._space.space import Space
from .._space.sparse import SparseMap
from .._tracing import on_device
from .krylov import dot


def flatten(fields: Sequence[Array]) -> Array:
    return jnp.concatenate([field.ravel() for field in fields])


def unflatten(spaces: Sequence[Space], x: Array) -> Fields:
    parts = jnp.split(x, np.cumsum([space.size for space in spaces])[:-1])
    return tuple(part.reshape(space.shape) for part, space in zip(parts, spaces, strict=True))


class Prescribed(NamedTuple):
    """Values at some nodes of one space."""

    nodes: np.ndarray
    directions: Float[Array, "nodes components components"]  # projects onto those that are fixed
    values: Float[Array, "nodes components"]


class Means(NamedTuple):
    """Components whose mean is zero, where `active`, since no equation determines it."""

    constants: Float[Array, "count unknowns"]
    integrals: Float[Array, "count unknowns"]  # of the basis functions, up to a factor
    active: Bool[Array, " count"]


class Constraints(eqx.Module):
    """The admissible vectors are `lift + project(x)`."""

    fixed: SparseMap  # the orthogonal projector onto what is prescribed
    lift: Array
    means: Means | None = None

    @classmethod
    def of(cls, spaces: Sequence[Space], parts: Sequence[Prescribed]) -> "Constraints":
        rows, columns, values, start = [], [], [], 0
        for space, part in zip(spaces, parts, strict=True):
            count = math.prod(space.value_shape)
            index = on_device(start + part.nodes[:, None] * count + np.arange(count))
            rows.append(jnp.repeat(index, count, 1))
            columns.append(jnp.tile(index, (1, count)))
            values.append(jnp.zeros((space.num_nodes, count), part.values.dtype))
            values[-1] = values[-1].at[part.nodes].set(part.values)
            start += space.size
        weights = flatten([part.directions for part in parts])
        return cls(
            SparseMap(flatten(rows), flatten(columns), weights, (start, start)), flatten(values)
        )

    def release(self, x: Array) -> Array:
        """Remove what is prescribed."""
        fixed = self.fixed
        return x.at[fixed.rows].add(-fixed.weights.astype(x.dtype) * x[fixed.columns])

    def project(self, x: Array) -> Array:
        x, means = self.release(x), self.means
        return x if means is None else _remove(x, means.integrals, means.integrals, means.active)

    def balance(self, residual: Array) -> Array:
        """Spread out the part of a residual that no field can remove."""
        means = self.means
        return (
            residual
            if means is None
            else _remove(residual, means.integrals, means.constants, means.active)
        )

    def centre(self, x: Array) -> Array:
        """Shift by a constant, to zero mean."""
        means = self.means
        return x if means is None else _remove(x, means.constants, means.integrals, means.active)

    def with_means(self, means: Means | None) -> "Constraints":
        return Constraints(self.fixed, self.lift, means)


def _remove(x: Array, along: Array, measures: Array, active: Array) -> Array:
    return x - dot(active * dot(measures, x) / (along * measures).sum(1), along)


def _unit_source(fields: Values, x: Array, normal: Array) -> Values:
    return tuple(FieldValue(jnp.ones_like(u), jnp.zeros_like(grad_u)) for u, grad_u in fields)


def zero_means(form: WeakForm, chosen: Sequence[tuple[int, int]], dtype: np.dtype) -> Means:
    """`chosen` lists pairs: the number of a space, and a component of it."""
    zeros = tuple(jnp.zeros(space.shape, dtype) for space in form.spaces)
    unit = WeakForm(form.spaces, (Term(form.terms[0].geometry, _unit_source),), form.backend)
    integrals = flatten(unit(zeros))

    def indicator(which: int, component: int, constant: bool) -> Array:
        space = form.spaces[which]
        step = space.nodes_per_cell if constant and space.discontinuous else 1
        field = zeros[which].reshape(space.num_nodes, -1).at[::step, component].set(1)
        return flatten([*zeros[:which], field, *zeros[which + 1 :]])

    constants = jnp.stack([indicator(*pair, constant=True) for pair in chosen])
    masses = jnp.stack([indicator(*pair, constant=False) * integrals for pair in chosen])
    masses /= abs(masses).max(1, keepdims=True)
    return Means(constants, masses, jnp.ones(len(chosen), bool))


class _ValuesOnly(eqx.Module):
    integrand: Integrand

    def __call__(self, fields: Values, x: Array, normal: Array) -> Values:
        flat = tuple(FieldValue(u, jnp.zeros_like(grad_u)) for u, grad_u in fields)
        return self.integrand(flat, x, normal)


def undetermined(form: WeakForm, constraints: Constraints, means: Means, start: Array) -> Array:
    """For each component in `means`, whether adding a constant to it changes no equation.

    Gradients are set to exactly zero, so that a weak reaction term is not lost in their rounding.
    """
    noise = jax.random.uniform(jax.random.key(0), start.shape, start.dtype, -1, 1)
    # Not at the start itself, where a term such as u³ may have no slope by chance.
    state = unflatten(form.spaces, start + 0.7 * means.constants.sum(0) + noise / 1024)
    jacobian = form.linearized(state).with_integrands(_ValuesOnly)
    respond = lambda x: abs(constraints.release(flatten(jacobian(unflatten(form.spaces, x))))).max()
    probes = jnp.concatenate([means.constants, means.constants * noise[None]])
    to_constant, to_noise = jnp.split(jax.lax.map(respond, probes), 2)
    return to_constant <= 1e-3 * to_noise

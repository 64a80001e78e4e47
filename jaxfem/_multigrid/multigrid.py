"""A multigrid cycle on all fields together: matrix-free levels, then those on the vertices."""

import functools
import itertools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._operators import Constraints, Fields, WeakForm, flatten, unflatten
from .._space import Space, multipliers
from .assembled import AssembledHierarchy
from .budget import Allowance
from .cycle import CHEBYSHEV, MultigridLevel, v_cycle
from .direct import Direct
from .frozen import FrozenOperator
from .jacobi import Jacobi, jacobi_weights
from .preconditioner import Preconditioner, zeros
from .smoother import Smoother, Smoothing
from .transfer import DegreeTransfer
from .vertices import VertexLevel

Transfers = tuple[DegreeTransfer, ...]  # one for each space


def _coarse(transfers: Transfers) -> tuple[Space, ...]:
    return tuple(each.coarse for each in transfers)


def _prolong(transfers: Transfers, fields: Fields, magnitudes: bool = False) -> Fields:
    return tuple(each(u, magnitudes) for each, u in zip(transfers, fields, strict=True))


def _times(factors: Fields, fields: Fields) -> Fields:
    return tuple(map(jnp.multiply, factors, fields))


class _Degree(NamedTuple):
    """A level of lower polynomial degree, with its weights for Jacobi's smoother."""

    free: Fields  # 0 at prescribed unknowns and 1 at the others
    weights: Fields


class _Hierarchy(NamedTuple):
    """All levels at one state, from the finest to the vertices."""

    frozen: FrozenOperator
    finest: Any
    degrees: list[_Degree]
    vertices: Any


class Multigrid(Preconditioner):
    """One V-cycle on the `FrozenOperator`, which stands in for the Jacobian.

    Under Jacobi's smoother a definite problem halves its degree level by level. All others go from
    their own spaces straight to the vertices.
    """

    smoother: Smoother | None  # None if the spaces are those of the vertices
    transfers: tuple[Transfers, ...]
    vertices: VertexLevel
    fallback: Preconditioner | None
    has_convection: bool = eqx.field(static=True)
    is_costly: bool = eqx.field(static=True)

    def __init__(
        self,
        spaces: tuple[Space, ...],
        smoother: Smoother,
        allowance: Allowance,
        has_convection: bool,
        fallback: Preconditioner | None,
        is_costly: bool,
    ):
        is_plain = isinstance(smoother, Jacobi) and not any(multipliers(spaces))
        above, transfers, split = spaces, [], spaces[0]._devices.split
        while is_plain and above[0].degree > 3:
            halved = lambda s: Space(s.mesh, s.degree // 2, s.components)
            transfers.append(
                tuple(
                    DegreeTransfer(halved(s), split(s._nodal.owners(s.mesh)), s.degree)
                    for s in above
                )
            )
            above = _coarse(transfers[-1])
        self.smoother = None if is_plain and spaces[0].degree == 1 else smoother
        self.transfers, self.vertices = tuple(transfers), VertexLevel(spaces, above, allowance)
        self.has_convection, self.fallback, self.is_costly = has_convection, fallback, is_costly

    def _operators(self, form: WeakForm, frozen: FrozenOperator) -> list[WeakForm]:
        """Return each matrix-free level's operator. On subspaces the same terms are Galerkin's."""
        terms, levels = frozen.terms(form), (form.spaces, *map(_coarse, self.transfers))
        return [WeakForm(spaces, terms, form.backend) for spaces in levels]

    def prepare(self, form: WeakForm, fields: Fields, constraints: Constraints) -> _Hierarchy:
        is_smoothed = self.smoother is not None or not isinstance(self.vertices.solver, Direct)
        frozen = FrozenOperator(form, fields, self.has_convection, is_smoothed)
        operator, *lower = self._operators(form, frozen)
        dtype, degrees = constraints.lift.dtype, []
        free = constraints.release(jnp.ones_like(constraints.lift))
        pairs = itertools.pairwise([operator, *lower])
        for (above, coarse), transfers in zip(pairs, self.transfers, strict=True):
            reach = functools.partial(_prolong, transfers, magnitudes=True)
            (marks,) = jax.vjp(reach, zeros(coarse, dtype))[1](unflatten(above.spaces, 1 - free))
            free = (flatten(coarse.spaces, marks) == 0).astype(dtype)
            weights = jacobi_weights(coarse, free.__mul__, dtype)
            degrees.append(_Degree(unflatten(coarse.spaces, free), weights))
        vertices = self.vertices.prepare(operator, constraints)
        weight = self._on_finest(vertices)[1]
        finest = self.smoother and self.smoother.prepare(operator, constraints, weight)
        return _Hierarchy(frozen, finest, degrees, vertices)

    def _on_finest(self, vertices: Any) -> tuple[Any, Any]:
        """Return the polynomial and the multipliers' weight, by the convection on the vertices.

        Above a factorisation the cheaper polynomial is enough.
        """
        finest = self.smoother.finest if self.smoother else Smoothing()
        if isinstance(vertices, AssembledHierarchy):
            return (finest.longer or finest).on_level(0, vertices.levels[0].is_diffusive)
        return finest.first, finest.multiplier_weight

    def apply(
        self, prepared: _Hierarchy, form: WeakForm, constraints: Constraints, b: Array
    ) -> Array:
        vertices, smoother = self.vertices, self.smoother
        below = smoother.below if smoother else Smoothing()
        bottom = functools.partial(vertices.solve, prepared.vertices, below, form.backend)
        fields, vertex_zero = unflatten(form.spaces, b), jnp.zeros(vertices.space.shape, b.dtype)
        if smoother is None:
            (coarse,) = jax.vjp(vertices.prolong, vertex_zero)[1](fields)
            return flatten(form.spaces, vertices.prolong(bottom(coarse)))
        operators = self._operators(form, prepared.frozen)
        relax = functools.partial(smoother.relax, prepared.finest, form.spaces, constraints)
        smoothers = [(relax, constraints.release_fields, self._on_finest(prepared.vertices)[0])]
        smoothers += [
            (functools.partial(_times, weights), functools.partial(_times, free), CHEBYSHEV)
            for free, weights in prepared.degrees
        ]
        prolongations = [
            (functools.partial(_prolong, transfers), zeros(coarse, b.dtype))
            for transfers, coarse in zip(self.transfers, operators[1:], strict=True)
        ] + [(vertices.prolong, vertex_zero)]
        triples = zip(operators, smoothers, prolongations, strict=True)
        levels = [MultigridLevel(operator, *smoothing, *up) for operator, smoothing, up in triples]
        return flatten(form.spaces, v_cycle(levels, bottom, fields))

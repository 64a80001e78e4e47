"""A user's operator with its parameters and Dirichlet conditions, and the problem they pose."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import ArrayLike, PyTree

from .._checks import check_choice
from .._multigrid import Preconditioner, choose_preconditioner, field_scales
from .._operators import (
    AbstractOperator,
    Conditions,
    Constraints,
    Dataflow,
    Field,
    Fields,
    Nonlinearity,
    WeakForm,
    flatten,
    is_rough,
    likely_fault,
    moved,
    on_cells,
    parse_dirichlet,
    prescribe,
    scalar_coefficient,
    unflatten,
)
from .._ranges import Ranged, all_within, ranged_leaves
from .._space import Space, multipliers
from .._tracing import Function, is_known_zero, position_snapshots
from .balance import explained_share
from .failure import with_hint
from .inertia import Inertia
from .null_space import find_null_space
from .problem import Problem
from .system import System

PreconditionerName = Literal["auto", "direct", "multigrid", "multigrid_float32"]


class Statement(NamedTuple):
    """What `solve` or `evolve` was given, with the user's functions as they were at the call."""

    form: WeakForm
    conditions: Conditions
    rhs: Fields | None
    ranged: Ranged  # the parameters that declare a range
    dtype: np.dtype
    hint: str  # a likely cause, should the solve fail

    @classmethod
    def of(
        cls,
        op: AbstractOperator,
        params: PyTree,
        dirichlet: Mapping[str, Any] | None,
        rhs: Fields | None,
        dtype: np.dtype,
    ) -> "Statement":
        names = op._spaces[0].mesh.boundary_names
        if dirichlet is None and isinstance(params, Mapping) and params and set(params) <= {*names}:
            raise TypeError(
                "params has only names of boundaries. If those are boundary values, pass them as "
                "dirichlet=…; if not, add dirichlet={}."
            )
        conditions, form = parse_dirichlet(op, dirichlet or {}), op._bind(params)
        # Laws that are given by region show their ranges only in params.
        ranged = ranged_leaves(([term.integrand.unwrap() for term in form.terms], params))
        return cls(form.snapshot(dtype), conditions, rhs, ranged, dtype, likely_fault(form))

    def preconditioner(self, name: PreconditionerName, op: AbstractOperator) -> Preconditioner:
        """Choose one for the operator's cells, and for what the form's trace shows."""
        check_choice("preconditioner", name, get_args(PreconditionerName))
        found = Nonlinearity.of(self.form, self.dtype)
        traits = any(found.convected), found.is_linear, is_rough(self.form, self.dtype)
        return choose_preconditioner(name, op, *traits)

    def pose(
        self,
        guess: Fields | None,
        inertia: Inertia | None = None,
        like: System | None = None,
        has_new_params: bool = True,
    ) -> Problem:
        """Find the constraints. An earlier system `like` this one saves some of the work."""
        spaces, dtype, conditions = self.form.spaces, self.dtype, self.conditions
        parts = map(prescribe, spaces, conditions, [dtype] * len(spaces))
        constraints, form, masses = (
            Constraints.of(spaces, list(parts)),
            self.form,
            [None] * len(spaces),
        )
        if inertia is not None:
            form, masses = inertia.added_to(form), inertia.masses
        start = constraints.lift if guess is None else flatten(spaces, guess).astype(dtype)
        scales = None if like is None else like.scales
        is_local = all(space.discontinuous for space in spaces) and not form.has_interior_terms
        if like is None and len(spaces) > 1 and not is_local:
            # So that norms weigh the fields alike, whatever their units.
            scales = field_scales(*lax.stop_gradient((form, unflatten(spaces, start))))
        if like is None or has_new_params:
            free = find_null_space(form, constraints, conditions, start, masses)
        else:
            free = like.constraints.null_space
        rhs = None if self.rhs is None else flatten(spaces, self.rhs).astype(dtype)
        system = System.of(self.form, constraints.with_null_space(free), rhs, scales)
        if free is not None:
            has_functions = any(isinstance(c.value, Function) for own in conditions for c in own)
            slack = explained_share(lax.stop_gradient(system.replace(form=form)), has_functions)
            system = eqx.tree_at(lambda s: s.constraints.null_space.slack, system, slack)
        return Problem(system, all_within(self.ranged), with_hint(self.hint))


posed = eqx.filter_jit(Statement.pose)


def checked_operator(op: Any) -> AbstractOperator:
    if not isinstance(op, AbstractOperator):
        raise TypeError(f"op must be an operator, not {type(op).__name__}.")
    return op


def checked_masses(op: AbstractOperator, mass: Any, first: Statement) -> tuple[Any, ...]:
    """Return each field's mass as a coefficient, or None where it is missing or plainly zero."""
    is_split = isinstance(mass, Mapping | tuple | list) and op._keys.keys is not None
    if not is_split and any(flags := multipliers(op._spaces)):
        flow = first.form.inspect(first.form.terms[0], Dataflow, first.dtype)
        for i, label in enumerate(op._keys.labels("u")):
            if flags[i] and len(flags) > 1 and flow.is_constraint(i):
                raise ValueError(
                    f"The equation of {label} looks like a constraint, which one mass for all "
                    "fields would give a time derivative. Give `mass` field by field."
                )
    parts = op._keys.split(mass, "mass") if is_split else [mass] * len(op._spaces)
    stored = [None if each is None else scalar_coefficient(each, "mass") for each in parts]
    mesh = op._spaces[0].mesh
    masses = on_cells(tuple(None if is_known_zero(m) else m for m in stored), mesh, op._geometry)
    return position_snapshots(masses, mesh.dim, mesh.nodes.dtype)


def initial_fields(op: AbstractOperator, initial: Any) -> Fields:
    """Return a user's start as arrays. A number, vector or function of position is interpolated."""

    def field(space: Space, value: Any, label: str) -> Any:
        if isinstance(value, Field):
            return moved(value, space, label)
        is_uniform = isinstance(value, ArrayLike | Sequence) and np.shape(value) != space.shape
        is_uniform = is_uniform and np.shape(value) in ((), space._value_shape)
        return space._interpolated(value, label) if is_uniform or callable(value) else value

    parts = [None] * len(op._spaces) if initial is None else op._keys.split(initial, "initial")
    return op._pack(
        op._unpack(list(map(field, op._spaces, parts, op._keys.labels("initial")))), "initial"
    )


def precision(op: AbstractOperator, fields: Fields | None) -> np.dtype:
    """Return the type to solve in: that of the given fields, or else of the mesh."""
    return jnp.result_type(*(fields or [op._geometry.dtype]), jnp.float32)

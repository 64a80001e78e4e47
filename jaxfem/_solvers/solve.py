"""Solve any operator's equations."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree

from .._checks import check_choice, is_count
from .._multigrid import choose_preconditioner, field_scales
from .._operators.constraints import Constraints
from .._operators.operator import AbstractOperator
from .._operators.weak_form import Fields, WeakForm, flatten, unflatten
from .._ranges import Ranged, all_within, ranged_leaves
from .._rheology import min_rate_share
from .._summary import Summarised
from .._tracing import float_array, is_concrete, position_snapshots
from .dirichlet import Dirichlet, parse_dirichlet, prescribe
from .failure import with_hint
from .freedom import free_means
from .implicit import Root, find_next_root
from .krylov import METHODS, Method
from .newton import Settings
from .system import System

PreconditionerName = Literal["auto", "direct", "multigrid"]

_UNBOUNDED = (
    " The law has no finite viscosity at rest, which only a Flow mends: give it a `min_rate`."
)


class Solution(Summarised):
    """What `solve` found.

    Attributes:
        value: The field u, or a tuple of fields for a tuple of spaces.
        converged: Whether the solve met its tolerance. If not, `value` is NaN.
        steps: Of Newton's method.
        iterations: Of the Krylov method, summed over the steps.
    """

    value: Any
    converged: Array
    steps: Array
    iterations: Array


class _Problem(NamedTuple):
    form: WeakForm
    conditions: list[list[Dirichlet]]
    rhs: Fields | None
    ranged: Ranged
    dtype: np.dtype
    hint: str  # a likely cause, should the solve fail


def checked_limits(rtol: ArrayLike | None, max_steps: int) -> Array | None:
    if not is_count(max_steps, 1):
        raise ValueError(f"max_steps must be a positive integer, not {max_steps!r}.")
    if rtol is not None and is_concrete(rtol) and not 0 < float(rtol) < 1:  # pyright: ignore
        raise ValueError(f"rtol must be between 0 and 1, or None, not {rtol}.")
    return None if rtol is None else float_array(rtol)


def solve(
    op: AbstractOperator,
    params: PyTree = None,
    dirichlet: Mapping[str, Any] | None = None,
    rtol: ArrayLike | None = None,
    throw: bool = True,
    *,
    rhs: Any = None,
    initial: Any = None,
    preconditioner: PreconditionerName = "auto",
    method: Method = "fgmres",
    max_steps: int = 50,
) -> Solution:
    """Find u with `op(u, params) = rhs`, by default 0, whether the operator is linear or not.

    `dirichlet` maps a boundary's name to a number or function of position. A tuple has one of those
    for each component, or for each space, with None where there is no condition. A component that
    is determined only up to a constant gets mean zero, and a free body no mean shift or turn.

    `rtol` bounds the true residual, relative to that of the field which is zero but for its
    Dirichlet values. A solve that fails raises, or with `throw=False` gives NaN. `method="cg"`
    takes less memory, and needs a symmetric, positive definite Jacobian.
    """
    if not isinstance(op, AbstractOperator):
        raise TypeError(f"op must be an operator, not {type(op).__name__}.")
    names = op._spaces[0].mesh.boundary_names
    if dirichlet is None and isinstance(params, Mapping) and params and set(params) <= set(names):
        raise TypeError(
            "params has only names of boundaries. If those are boundary values, pass them as "
            "dirichlet=…; if not, add dirichlet={}."
        )
    check_choice("method", method, METHODS)
    rtol = checked_limits(rtol, max_steps)
    check_choice("preconditioner", preconditioner, get_args(PreconditionerName))
    settings = Settings(choose_preconditioner(preconditioner, op._spaces), rtol, method, max_steps)
    rhs = None if rhs is None else op._pack(rhs, "rhs")
    initial = None if initial is None else op._pack(initial, "initial")
    dtype, mesh = (
        jnp.result_type(*(initial or rhs or [op._geometry.dtype]), jnp.float32),
        op._spaces[0].mesh,
    )
    conditions = position_snapshots(
        parse_dirichlet(op, dirichlet or {}), mesh.dim, mesh.nodes.dtype
    )
    form = op._bind(params)
    integrands = [term.integrand.unwrap() for term in form.terms]
    hint = _UNBOUNDED if min_rate_share(integrands) else ""
    problem = _Problem(
        form.snapshot(dtype), conditions, rhs, ranged_leaves(integrands), dtype, hint
    )
    fields, *report = _solve(problem, initial, settings, throw)
    return Solution(op._unpack(fields), *report)


@eqx.filter_jit
def _solve(problem: _Problem, initial: Fields | None, settings: Settings, throw: bool) -> Root:
    form, conditions, rhs, ranged, dtype, hint = problem
    spaces, pairs = form.spaces, zip(conditions, form.spaces, strict=True)
    constraints = Constraints.of(spaces, [prescribe(space, each, dtype) for each, space in pairs])
    start, scales = constraints.lift if initial is None else flatten(spaces, initial), None
    if len(spaces) > 1 and not all(space.discontinuous for space in spaces):
        # So that norms weigh the fields alike, whatever their units.
        scales = field_scales(*jax.lax.stop_gradient((form, unflatten(spaces, start))))
    load = None if rhs is None else flatten(spaces, rhs).astype(dtype)
    means = free_means(System(form, constraints, load, scales), conditions, start.astype(dtype))
    system = System(form, constraints.with_means(means), load, scales)
    in_range = all_within(ranged)
    return find_next_root(lambda _: system, initial, settings, in_range, throw, with_hint(hint))[0]

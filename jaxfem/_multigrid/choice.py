"""Choose a preconditioner, from the work and the memory that each would take on the device."""

from .._hardware import hardware
from .._notices import announced
from .._operators import AbstractOperator, is_small
from .._space import Space, multipliers
from .budget import Budget
from .direct import Direct, direct_schedule, too_large
from .mixed_precision import MixedPrecision
from .multigrid import Multigrid
from .plan import MultigridPlan
from .preconditioner import Preconditioner

# What a typical solve and its gradient take, if it is nonlinear and if it is linear.
_PREPARATIONS, _DIRECT_SOLVES = (6, 1), (20, 4)
_CYCLES, _SADDLE_CYCLES = (40, 25), (110, 50)
_ROUGH_CYCLES = 120  # where a coefficient may jump from cell to cell; a high contrast takes more
_OR_MULTIGRID = "Use preconditioner='multigrid' or 'auto', or a coarser mesh."
_FALLBACK_SHARE = 0.25  # of its time, which a batch of fronts must save; a fallback seldom runs


def _direct(spaces: tuple[Space, ...], paired: bool, advice: str = _OR_MULTIGRID) -> Direct:
    if schedule := direct_schedule(spaces, Budget.of(spaces), paired):
        return Direct(spaces, schedule)
    raise too_large(spaces, paired, advice)


def _has_smooth_part(op: AbstractOperator) -> bool:
    """Return whether continuous functions of degree 1 make a coarse level for an operator."""
    if any(not space.discontinuous for space in op._spaces):
        return True
    return op._has_interior_terms and any(space.degree for space in op._spaces)


def _are_comparable(spaces: tuple[Space, ...]) -> bool:
    """Return whether one norm suits all equations: of one field, or a vector and its multiplier.

    Otherwise a cycle might stop with a faint field unsolved, which a factorisation never does.
    """
    primal = [space for space, flag in zip(spaces, multipliers(spaces), strict=True) if not flag]
    is_vector = primal[0].components == primal[0].mesh.dim
    return len(spaces) == 1 or (len(spaces) == 2 and len(primal) == 1 and is_vector)


@announced("setting up a solver")
def choose_preconditioner(
    name: str,
    op: AbstractOperator,
    has_convection: bool = True,
    is_linear: bool = False,
    is_rough: bool = False,
) -> Preconditioner:
    """Build "direct", "multigrid", "multigrid_float32", or "auto".

    "jacobi" and "vanka" are multigrid with that smoother. Without convection multigrid stores no
    velocities, and takes a faster smoother. A problem `is_rough` if its coefficients are given cell
    by cell.
    """
    spaces, paired = op._spaces, op._has_interior_terms
    if name == "direct" or (name == "auto" and (is_small(spaces) or not _has_smooth_part(op))):
        return _direct(spaces, paired)
    if not _has_smooth_part(op):
        raise ValueError(
            "Multigrid needs a continuous space, or one of degree 1 or more with terms on interior "
            "faces. Pass preconditioner='direct'."
        )
    budget, fallback = Budget.of(spaces), None
    schedule = direct_schedule(spaces, budget, paired) if name == "auto" else None
    if schedule and (not _are_comparable(spaces) or (paired and has_convection)):
        return Direct(spaces, schedule)
    plan = MultigridPlan.of(name, spaces, not has_convection, op._shapes)
    if schedule:
        cycles = (_SADDLE_CYCLES if any(multipliers(spaces)) else _CYCLES)[is_linear]
        cycles, preparations = max(cycles, is_rough * _ROUGH_CYCLES), _PREPARATIONS[is_linear]
        by_multigrid = preparations * plan.preparation_seconds + cycles * plan.cycle_seconds
        solves = _DIRECT_SOLVES[is_linear] * schedule.solve_seconds()
        directly = preparations * schedule.seconds() + solves
        left = hardware().memory - plan.memory
        if directly <= by_multigrid:
            return Direct(spaces, schedule)
        if schedule.fits(left, budget.itemsize):
            fallback = Direct(spaces, schedule.shortened(_FALLBACK_SHARE, left, budget.itemsize))
    multigrid = Multigrid(
        spaces, plan.smoother(), plan.allowance, has_convection, fallback, plan.is_costly
    )
    return MixedPrecision(multigrid) if name == "multigrid_float32" else multigrid


@announced("setting up a solver")
def choose_shifted_inverse(
    name: str, op: AbstractOperator, has_convection: bool, is_complex: bool
) -> Preconditioner:
    """Build a preconditioner for the many solves of an eigenproblem, which may be indefinite."""
    spaces, paired = op._spaces, op._has_interior_terms
    if not is_complex:
        is_direct = name == "auto" and direct_schedule(spaces, Budget.of(spaces), paired)
        return choose_preconditioner("direct" if is_direct else name, op, has_convection, True)
    if name not in ("auto", "direct"):
        raise ValueError("Multigrid takes no imaginary part in `near`. Pass preconditioner='auto'.")
    return _direct(spaces * 2, paired, "A complex `near` needs it. Use a coarser mesh.")

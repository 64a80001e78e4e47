"""Why a solve ends, and the error that says so."""

import enum
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, PyTree

from .._batching import in_any_member
from .._multigrid import MixedPrecision, Preconditioner


class Status(enum.IntEnum):
    """How Newton's method stands. `_MESSAGES` explains each failure."""

    CONVERGED = 0
    NOT_FINITE = 1
    OUT_OF_STEPS = 2
    STALLED = 3
    LINEAR_SOLVE = 4
    UNBALANCED = 5
    OUT_OF_RANGE = 6
    LOST = 7
    TOO_SLOW = 8  # never reported, since the fallback then takes over
    IMPRECISE = 9
    LEFT_DOMAIN = 10
    RUNNING = 11


Advice = tuple[tuple[Status, str], ...]  # messages that replace the general ones


_MESSAGES = {
    Status.NOT_FINITE: (
        "the residual is NaN or infinite at the start. Look for a parameter or boundary value that "
        "is NaN or out of range, or a transform that tangles cells; or pass `initial`."
    ),
    Status.OUT_OF_STEPS: (
        "Newton's method ran out of steps. Pass the solution of an easier problem as `initial`, "
        "refine the mesh, or raise `max_steps`."
    ),
    Status.STALLED: (
        "the residual stopped falling before it met the tolerance. If you set `rtol`, it may be "
        "too small for this precision. Otherwise pass the solution of an easier problem as "
        "`initial`, and check that a solution exists."
    ),
    Status.LINEAR_SOLVE: (
        "a linear solve made no progress. Check that the boundary conditions determine the "
        "solution and that the Jacobian is not singular at `initial`. Multigrid needs a definite "
        "problem in which diffusion dominates; for others pass preconditioner='direct'."
    ),
    Status.UNBALANCED: (
        "the solution is determined only up to a constant, and then none exists unless the sources "
        "and boundary fluxes sum to zero, and on a free body their moments too. Balance them, as "
        "by subtracting their mean, or prescribe a value on some boundary."
    ),
    Status.IMPRECISE: (
        "rounding hides the solution, since a field varies too little beside its own level or the "
        "other fields. Solve for the difference from a reference state."
    ),
    Status.OUT_OF_RANGE: "a parameter is NaN or outside its physical range.",
    Status.LOST: (
        "Newton's method does not approach a solution, even when the load rises in steps. Check "
        "that one exists, refine the mesh, or pass that of an easier problem as `initial`."
    ),
    Status.LEFT_DOMAIN: (
        "the residual is NaN or infinite on the way to the solution, even when the load rises in "
        "steps. Check that the equations are defined there, or pass `initial`."
    ),
}


_ABOUT_DATA = Status.UNBALANCED, Status.OUT_OF_RANGE


def precision_advice(dtype: np.dtype, preconditioner: Preconditioner) -> str:
    """Say how to get more digits, unless the solve and its preconditioner are both in float64."""
    if dtype != np.float64:
        switch = 'jax.config.update("jax_enable_x64", True)'
        return f" {dtype} may be too coarse: use float64, by {switch}."
    is_mixed = isinstance(preconditioner, MixedPrecision)
    return " A cycle in float32 may be too coarse: use preconditioner='multigrid'." * is_mixed


def _history_text(history: np.ndarray) -> str:
    """List the steps, of which each row has the relative residual after it, and the load."""
    words, before = [], 1.0
    for residual, load in history.tolist():
        words.append(f"[at {100 * load:.3g}% of the load] " * (load != before) + f"{residual:.1e}")
        before = load
    return f" The relative residual after each step: {', '.join(words)}." if words else ""


class _Report:
    """A message that is written while the program runs; `error_if` formats it only to raise."""

    def __init__(self, reasons: Mapping[Status, str], on_precision: str):
        self.reasons, self.on_precision, self.text = reasons, on_precision, ""

    def __str__(self) -> str:
        return self.text

    def __radd__(self, prefix: str) -> str:
        return prefix + self.text  # as Equinox does with EQX_ON_ERROR=breakpoint

    def write(self, status: Any, steps: Any, history: Any, figures: dict[str, Any]) -> np.bool:
        if status == Status.CONVERGED:  # a member of a batch in which another failed
            return np.False_
        reason, rows = self.reasons[Status(int(status))], np.asarray(history)[: int(steps)]
        if figures:
            reason = reason.format(**{name: float(value) for name, value in figures.items()})
        advice = self.on_precision * (status not in _ABOUT_DATA)
        self.text = f"The solve failed: {reason}{advice}{_history_text(rows)}"
        return np.True_


def with_hint(hint: str) -> Advice:
    """Add a likely cause to the general messages about the iteration."""
    return tuple((each, text + hint) for each, text in _MESSAGES.items() if each not in _ABOUT_DATA)


def raise_unless_converged(
    results: PyTree,
    status: Array,
    steps: Array,
    history: Array,
    figures: PyTree,
    advice: Advice,
    preconditioner: Preconditioner,
) -> PyTree:
    """Pass `results` through, or raise with the cause and the residual after each step."""
    report: Any = _Report(_MESSAGES | dict(advice), precision_advice(history.dtype, preconditioner))

    flag = jax.ShapeDtypeStruct((), bool)
    evidence = jax.lax.stop_gradient((status, steps, history, figures))
    write = lambda: jax.pure_callback(report.write, flag, *evidence, vmap_method="sequential")
    failed = jax.lax.cond(in_any_member(status != Status.CONVERGED), write, lambda: False)
    return eqx.error_if(results, failed, report)

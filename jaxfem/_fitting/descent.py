"""Minimise with an Optax optimiser, from reverse-mode gradients."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree

from .._tracing import Snapshot
from . import matrix_free
from .convergence import acceptable_decrement, decrement, negligible_decrement
from .coordinates import Coordinates, choose_coordinates
from .failures import unless_failed
from .history import History
from .model import Model
from .problem import LeastSquares, Point
from .search import further_starts
from .unbounded import UnboundedCost

_TOLERANCE = 1e-3  # standard errors
_MIN_STEP_SCALE = 1e-6


class _Iterate(NamedTuple):
    """The optimiser's variables `z` and state, with the loss and its gradient there."""

    z: Array
    value: Array
    grad: Array
    state: PyTree


def _strongly_typed(tree: PyTree) -> PyTree:
    """Remove the weak types of Optax's first state, which would make the update compile twice."""
    return jax.tree.map(lambda x: x.astype(x.dtype) if eqx.is_array(x) else x, tree)


@eqx.filter_jit
def _value_and_grad(loss: UnboundedCost, z: Array) -> tuple[Array, Array]:
    return jax.value_and_grad(loss)(z)


def _update(optimizer: Any, loss: UnboundedCost, at: _Iterate) -> tuple[Array, PyTree]:
    extras = {"value": at.value, "grad": at.grad, "value_fn": lambda z: loss(z)}
    updates, state = optimizer.update(at.grad, at.state, at.z, **extras)
    return (at.z + updates).astype(at.z.dtype), _strongly_typed(state)


@eqx.filter_jit
def _step(update: Snapshot, loss: UnboundedCost, at: _Iterate) -> tuple[Array, PyTree]:
    return update(loss, at)


def _is_line_search(state: PyTree) -> bool:
    kinds = optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState
    return isinstance(state, kinds) and state.grad is not None


def _kept_by_line_search(state: Any) -> tuple[Array, Array] | None:
    """Return the loss and gradient that a line search cached, if it ends the optimiser's chain."""
    if _is_line_search(state):
        return jnp.asarray(state.value), jnp.asarray(state.grad)
    return _kept_by_line_search(state[-1]) if type(state) is tuple and state else None


class _OptaxDescent:
    """An Optax run that restarts from its best point, with shorter steps, after a failed step."""

    def __init__(self, loss: UnboundedCost, z: Array, optimizer: optax.GradientTransformation):
        self._loss, self._unit = loss, float(loss.unit)
        self._optimizer = optax.with_extra_args_support(optimizer)
        self._restart(_Iterate(z, *_value_and_grad(self._loss, z), None))
        # Each call of `optax.adam` makes new functions, but their traces are equal.
        update = lambda loss, at: _update(self._optimizer, loss, at)
        self._update = Snapshot(update, loss, self._current)

    @property
    def is_stuck(self) -> bool:
        return float(self._loss.step_scale) < _MIN_STEP_SCALE

    @property
    def cost(self) -> float:
        return float(self._current.value) * self._unit**2

    @property
    def best_cost(self) -> float:
        return float(self._best.value) * self._unit**2

    def best_values(self) -> np.ndarray:
        return np.asarray(self._loss.values(self._best.z), float)

    def decrement(self, problem: LeastSquares) -> float:
        """Return how far a Gauss–Newton step from the best point would lower the cost."""
        if not problem.has_jacobian:
            return matrix_free.decrement(self._loss, self._best.z, problem.accuracy)
        point = problem.attempt(self.best_values())
        return np.inf if point is None else decrement(problem, point)

    def step(self) -> bool:
        """Take one step, and return whether the prediction succeeded."""
        trial = _attempt(self._optimizer_step)
        if trial is None:
            self._retreat()
        elif _kept_by_line_search(trial.state) and not self._improves(trial):
            self._retreat()  # the search would only repeat itself
            self.idle_steps = np.inf
        elif self._improves(trial):
            self._current, self._best, self.idle_steps = trial, trial, 0
        else:
            self._current, self.idle_steps = trial, self.idle_steps + 1
        return trial is not None

    def _improves(self, trial: _Iterate) -> bool:
        return float(trial.value) < float(self._best.value)

    def _optimizer_step(self) -> _Iterate:
        z, state = _step(self._update, self._loss, self._current)
        return _Iterate(z, *(_kept_by_line_search(state) or _value_and_grad(self._loss, z)), state)

    def _steepest_step(self) -> _Iterate:
        z = self._best.z - self._best.grad / (4 * jnp.linalg.norm(self._best.grad))
        return _Iterate(z, *_value_and_grad(self._loss, z), None)

    def _retreat(self) -> None:
        """Restart after a step of steepest descent if that helps, and else with shorter steps."""
        # However short its start, a line search may run into the same failure, so step without it.
        trial = _attempt(self._steepest_step) if self._has_line_search else None
        if trial is not None and self._improves(trial):
            self._restart(trial)
        else:
            shorter = self._loss.step_scale / 4
            self._loss = eqx.tree_at(lambda loss: loss.step_scale, self._loss, shorter)
            self._restart(self._best._replace(z=4 * self._best.z, grad=self._best.grad / 4))

    def _restart(self, at: _Iterate) -> None:
        state = _strongly_typed(self._optimizer.init(at.z))
        self._current = self._best = at._replace(state=state)
        links = jax.tree.leaves(state, is_leaf=_is_line_search)
        self._has_line_search = any(map(_is_line_search, links))
        self.idle_steps = 0


def _attempt(step: Callable[[], _Iterate]) -> _Iterate | None:
    trial = unless_failed(step)
    if trial is None:
        return None
    return trial if all(np.isfinite(np.asarray(array)).all() for array in trial[:3]) else None


def _run(descent: _OptaxDescent, problem: LeastSquares, history: History) -> None:
    next_test, first = 0, history.steps
    while not (history.exhausted or descent.is_stuck):
        before = descent.cost
        succeeded = descent.step()
        history.record(descent.best_values(), descent.best_cost, failed=not succeeded)
        enough = negligible_decrement(problem, descent.best_cost, _TOLERANCE)
        stalled = descent.idle_steps > 20 + (steps := history.steps - first) // 4
        # The test is costly, so it waits until the cost has settled, and longer each time.
        if steps >= next_test and (stalled or abs(before - descent.cost) <= enough):
            allowed = acceptable_decrement(problem, descent.best_cost) if stalled else enough
            if descent.decrement(problem) <= allowed:
                return
            work = len(problem.unknowns.start) if problem.has_jacobian else matrix_free.PRODUCTS
            next_test = steps + np.clip(work, steps // 8, steps)


class OptaxSearch:
    """The searches of one fit by an Optax optimiser."""

    def __init__(self, problem: LeastSquares, model: Model, start: Point, optimizer: Any):
        self._problem, self._model, self._start, self._optimizer = problem, model, start, optimizer
        unknowns, has_jacobian = problem.unknowns, problem.has_jacobian
        effects = start.sensitivities if has_jacobian else matrix_free.sensitivities(problem, model)
        self._coordinates: Coordinates = choose_coordinates(
            unknowns, unknowns.typical, start.cost, effects
        )

    def from_all(self, count: int, history: History) -> list[tuple[LeastSquares, Point]]:
        """Return where each search ends. Their steps are cheap, so they run one after another."""
        others = further_starts(self._coordinates, self._start.values, count - 1)
        starts = [self._start, *filter(None, map(self._problem.attempt, others))]
        return [self._from(start, history) for start in starts]

    def _from(self, point: Point, history: History) -> tuple[LeastSquares, Point]:
        problem = self._problem.scaled_for(point)
        while True:
            point = problem.reweighted(point)
            loss, z = UnboundedCost.of(problem, self._model, point, self._coordinates)
            _run(descent := _OptaxDescent(loss, z, self._optimizer), problem, history)
            point = problem.attempt(descent.best_values()) or point
            if history.exhausted or (rescaled := problem.rescaled(point, True)) is None:
                return problem, point
            problem = rescaled

    def decrement(self, problem: LeastSquares, point: Point) -> float:
        """Return the Newton decrement of a problem without a Jacobian."""
        loss, z = UnboundedCost.of(problem, self._model, point, self._coordinates, margin=0)
        return matrix_free.decrement(loss, z, problem.accuracy)

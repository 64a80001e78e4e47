"""From what a user gives a flow to its solution, steady or in time."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from .._operators import Fields, Operator, PerPoint, PerRow
from .._solvers import Inertia, LastStep, Problem, Root, Settings, Transient, find_root
from .._tracing import Coefficient, Function, Snapshot, values_at
from .conditions import Condition, Open, of_kind
from .datum import Datum
from .equations import Fluid, StreamlineDiffusion
from .problem import pose
from .solution import FlowSolution
from .traced_law import TracedLaw

Data = tuple[Fluid, dict[str, Condition]]


def sampled_force(operator: Operator, force: Coefficient | None) -> Array | PerPoint | None:
    """Evaluate a body force once, and not in every residual."""
    if force is None:
        return None
    x = operator.points
    at = lambda x: values_at(force, x, x.shape[-1:], "body_force")
    return PerPoint(at(x)) if isinstance(force, Function) else at(jnp.zeros(x.shape[2], x.dtype))


class Setup(NamedTuple):
    """The law and the data of a flow at one moment."""

    law: TracedLaw
    density: Array
    streamline_diffusion: Array | None
    conditions: dict[str, Condition]
    body_force: Coefficient | None

    def with_fluid(self, operator: Operator) -> Data:
        """Return the operator's params, and the conditions."""
        return _fluid(self, operator), self.conditions


@eqx.filter_jit
def _fluid(setup: Setup, operator: Operator) -> Fluid:
    (velocity, pressure), factor = operator._spaces, setup.streamline_diffusion
    assert pressure._frames is not None
    metric = PerRow(pressure._frames[:, 1:] * velocity.degree)
    force, openings = sampled_force(operator, setup.body_force), of_kind(setup.conditions, Open)
    return Fluid(
        setup.law,
        setup.density,
        force,
        openings,
        Datum.of(operator, force, openings),
        None if factor is None else StreamlineDiffusion(factor, metric),
        velocity.mesh.is_revolved,
    )


@eqx.filter_jit
def _posed(operator: Operator, setup: Setup, initial: Fields | None) -> tuple[Problem, Fluid]:
    fluid, conditions = setup.with_fluid(operator)
    return pose(operator, fluid, conditions, initial), fluid


@eqx.filter_jit
def _solution(root: Root, operator: Operator, fluid: Fluid, given_unrevolved: bool) -> FlowSolution:
    return FlowSolution(root, operator, fluid, given_unrevolved)


def solve_steady(
    operator: Operator,
    setup: Setup,
    initial: Fields | None,
    settings: Settings,
    given_unrevolved: bool,
) -> FlowSolution:
    problem, fluid = _posed(operator, setup, initial)
    return _solution(find_root(problem, initial, settings)[0], operator, fluid, given_unrevolved)


class Unsteady(Transient):
    """A flow's equations in time."""

    data: Data | Snapshot
    masses: tuple[Any, ...]
    operator: Operator
    given_unrevolved: bool = eqx.field(static=True)

    def pose(self, data: Data, guess: Fields, inertia: Inertia, first: Problem | None) -> Problem:
        return pose(self.operator, *data, guess, inertia)

    def result(self, data: Data, root: Root, inertia: Inertia, last: LastStep) -> tuple[Any, ...]:
        return (FlowSolution(root, self.operator, data[0], self.given_unrevolved, inertia, last),)

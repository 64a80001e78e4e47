"""From a flow, a law and conditions to a system of equations, and its root."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from .._checks import check_choice
from .._operators.coefficients import PerPoint, PerRow
from .._operators.constraints import Constraints
from .._operators.weak_form import Fields
from .._ranges import all_within, ranged_leaves
from .._solvers.dirichlet import prescribe
from .._solvers.failure import Status
from .._solvers.implicit import Root, find_next_root
from .._solvers.newton import Build, Memory, Settings, Stage
from .._solvers.system import System
from .._space.surface import is_bent
from .._tracing import Coefficient, Function, position_snapshots, values_at
from .axis import crosses_axis
from .checks import check_kinds, check_places
from .conditions import Condition, FlowRate, Open, of_kind
from .datum import Datum
from .equations import Fluid, Inertia, Upwinding
from .failure import messages
from .freedom import free_means
from .min_rate import RateScales
from .prescribed import prescribed_velocity
from .traced_law import TracedLaw

if TYPE_CHECKING:
    from .flow import Flow


def replaced(flow: "Flow", boundaries: Mapping[str, Condition]) -> dict[str, Condition]:
    """All conditions, with these in place of the flow's own."""
    check_kinds(boundaries)
    for name, condition in boundaries.items():
        check_choice("A name in boundaries", name, flow.boundaries)
        if isinstance(condition, Open) != isinstance(flow.boundaries[name], Open):
            raise ValueError(
                f"The condition on {name!r} is {type(flow.boundaries[name]).__name__}. To make "
                f"it {type(condition).__name__}, build a new Flow."
            )
    check_places(flow.mesh, boundaries, flow.axisymmetric)
    return {**flow.boundaries, **boundaries}


def snapshot(flow: "Flow", tree: PyTree) -> Any:
    """`tree`, with its functions of position as they are at this moment."""
    return position_snapshots(tree, flow.mesh.dim, flow.mesh.nodes.dtype)


def at_this_moment(flow: "Flow", conditions: Mapping[str, Condition]) -> "Flow":
    """The flow with these conditions, and with snapshots of the user's functions."""
    data = lambda flow: (flow.boundaries, flow.body_force)
    now = snapshot(flow, (conditions, flow.body_force))
    return eqx.tree_at(data, flow, now, is_leaf=lambda node: node is None)


def sampled_force(flow: "Flow", force: Coefficient | None) -> Array | PerPoint | None:
    """A function is evaluated once, not in every residual."""
    x = flow._operator.points
    at = lambda force, x: values_at(force, x, (flow.mesh.dim,), "body_force")
    if force is None:
        return None
    if isinstance(force, Function):
        return PerPoint(at(force, x))
    return at(force, jnp.zeros(x.shape[2], x.dtype))


def bulk_fluid(flow: "Flow", law: TracedLaw, force: Coefficient | None) -> Fluid:
    """All that the cells need. It keeps no function of position, which might hold a tracer."""
    (velocity, pressure), factor = flow._operator._spaces, flow.streamline_diffusion
    assert pressure._frames is not None
    metric = pressure._frames[:, 1:] * velocity.degree
    upwinding = None if factor is None else Upwinding(factor, PerRow(metric))
    body = sampled_force(flow, force)
    return Fluid(law, flow.density, body, {}, upwinding=upwinding, axisymmetric=flow.axisymmetric)


class Problem(NamedTuple):
    fluid: Fluid
    constraints: Constraints
    rates: RateScales | None  # if the flow chooses the law's `min_rate`
    in_range: Array
    messages: Mapping[Status, str]

    @classmethod
    def pose(
        cls, flow: "Flow", fluid: Fluid, conditions: Mapping[str, Condition], in_time: bool = False
    ) -> "Problem":
        mesh, operator, (velocity, pressure) = flow.mesh, flow._operator, flow._operator._spaces
        openings, inlets = of_kind(conditions, Open), of_kind(conditions, FlowRate)
        datum = Datum.of(operator, fluid.body_force, openings, flow.axisymmetric)
        fluid = dataclasses.replace(fluid, openings=openings, datum=datum)
        parts = (
            prescribed_velocity(velocity, conditions, fluid),
            prescribe(pressure, [], mesh.nodes.dtype),
        )
        constraints, rates = Constraints.of(operator._spaces, parts), None
        means = free_means(operator, fluid, conditions, constraints, in_time)
        if fluid.law.share:
            rates = RateScales.of(*jax.lax.stop_gradient((operator, fluid, constraints.lift)))
            fluid = fluid.with_min_rate(rates.typical)
        faults = [is_bent(mesh, mesh._topology.faces(name)) for name in inlets]
        faults += [crosses_axis(mesh.nodes)] if flow.axisymmetric else []
        in_range = all_within(ranged_leaves(fluid.law.given.unwrap())) & (flow.density >= 0)
        in_range &= ~jnp.array(faults, bool).any()
        advice = messages(bool(inlets), flow.axisymmetric, in_time, bool(fluid.law.share))
        return cls(fluid, constraints.with_means(means), rates, in_range, advice)

    def in_step(self, inertia: Inertia) -> "Problem":
        fluid = dataclasses.replace(self.fluid, inertia=inertia)
        rates = self.rates and self.rates.in_step(inertia.rate)
        return self._replace(fluid=fluid, rates=rates, in_range=self.in_range & (inertia.rate > 0))

    def system(self, flow: "Flow") -> System:
        # Between walls at rest the lift is constant, and XLA would take seconds to fold it.
        lift = jax.lax.optimization_barrier(jax.lax.stop_gradient(self.constraints.lift))
        scale = _pressure_scale(flow, self.fluid, abs(lift).max())
        return System(flow._operator._bind(self.fluid), self.constraints, scales=(1, scale))

    def build(self, flow: "Flow") -> Build:
        system = self.system(flow)

        def at(stage: Stage | None) -> System:
            fluid = self.fluid
            if stage is not None:
                fluid = dataclasses.replace(fluid, stage=stage._replace(cutoff=None))
                fluid = fluid.with_min_rate(stage.cutoff)
            return dataclasses.replace(system, form=flow._operator._bind(fluid))

        return at

    def solve(
        self,
        flow: "Flow",
        initial: Fields | None,
        settings: Settings,
        throw: bool,
        memory: Memory | None = None,
    ) -> tuple[Root, Memory, Array | None]:
        """The root, the preconditioner's memory, and the `min_rate` that was chosen, if any."""
        problem, ease = self, None
        if self.rates is not None:
            rates = self.rates if initial is None else self.rates.with_velocity(initial[0])
            problem = self._replace(fluid=self.fluid.with_min_rate(rates.typical))
            ease = rates.regularisation(flow._operator, self.fluid)
        root, memory = find_next_root(
            problem.build(flow),
            initial,
            settings,
            self.in_range,
            throw,
            self.messages,
            memory,
            ease,
        )
        return root, memory, ease.needed(root.fields) if ease else None


def _pressure_scale(flow: "Flow", fluid: Fluid, speed: Array) -> Array:
    """Roughly the pressure change over a cell for unit velocity, so that units do not matter."""
    size = (flow._operator._geometry.weights.sum() / flow.mesh.num_cells) ** (1 / flow.mesh.dim)
    inertia = fluid.density * speed + fluid.reaction() * size
    return jax.lax.stop_gradient(fluid.law((speed / size) ** 2) / size + inertia)

"""From a flow, a law and conditions to a system of equations, and its root."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._checks import check_choice
from .._operators.coefficients import PerPoint, PerRow
from .._operators.constraints import Constraints, Means
from .._operators.weak_form import Fields
from .._ranges import within_ranges
from .._solvers.dirichlet import prescribe
from .._solvers.failure import Status
from .._solvers.implicit import Root, find_next_root
from .._solvers.means import zero_means
from .._solvers.newton import Build, Memory, Settings, Stage
from .._solvers.system import System
from .._tracing import Coefficient, Function, values_at
from .axis import crosses_axis
from .checks import check_kinds, check_places
from .conditions import Condition, FlowRate, NoSlip, Open, Velocity, of_kind
from .datum import Datum
from .equations import Fluid, Inertia, Upwinding
from .failure import messages
from .prescribed import prescribed_velocity
from .surface import is_bent, revolved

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


def sampled_force(flow: "Flow", force: Coefficient | None) -> Array | PerPoint | None:
    """A function is evaluated once, not in every residual."""
    x = flow._operator.points
    at = lambda force, x: values_at(force, x, (flow.mesh.dim,), "body_force")
    if force is None:
        return None
    if isinstance(force, Function):
        return PerPoint(at(force, x))
    return at(force, jnp.zeros(x.shape[2], x.dtype))


def bulk_fluid(flow: "Flow", law: Function, force: Coefficient | None) -> Fluid:
    """All that the cells need. It keeps no function of position, which might hold a tracer."""
    (velocity, pressure), factor = flow._operator._spaces, flow.streamline_diffusion
    assert pressure._frames is not None
    metric = pressure._frames[:, 1:] * velocity.degree
    upwinding = None if factor is None else Upwinding(factor, PerRow(metric))
    body = sampled_force(flow, force)
    return Fluid(law, flow.density, body, {}, upwinding=upwinding, axisymmetric=flow.axisymmetric)


def _means(
    flow: "Flow",
    fluid: Fluid,
    conditions: Mapping[str, Condition],
    constraints: Constraints,
    in_time: bool,
) -> Means | None:
    """An enclosed flow has no level of pressure, and one that nothing holds may drift."""
    axes = range(1 if flow.axisymmetric else flow.mesh.dim)
    drifting = [] if of_kind(conditions, Velocity | NoSlip | FlowRate) else [(0, a) for a in axes]
    chosen = drifting if fluid.openings else [(1, 0), *drifting]
    if not chosen:
        return None
    form = flow._operator._bind(fluid)
    if flow.axisymmetric:
        form = eqx.tree_at(lambda form: form.terms[0].geometry, form, replace_fn=revolved)
    means = zero_means(form, chosen, constraints.lift.dtype)
    if not drifting:
        return means
    blocked = jax.vmap(lambda x: abs(x - constraints.release(x)).max() > 1e-5)(means.constants)
    heavy = jnp.array([in_time and which == 0 for which, _ in chosen]) & (flow.density > 0)
    return means._replace(active=~blocked & ~heavy)


class Problem(NamedTuple):
    fluid: Fluid
    constraints: Constraints
    in_range: Array
    messages: Mapping[Status, str]

    @classmethod
    def pose(
        cls, flow: "Flow", fluid: Fluid, conditions: Mapping[str, Condition], in_time: bool = False
    ) -> "Problem":
        mesh, (velocity, pressure) = flow.mesh, flow._operator._spaces
        openings, inlets = of_kind(conditions, Open), of_kind(conditions, FlowRate)
        datum = Datum.of(flow._operator, fluid.body_force, openings, flow.axisymmetric)
        fluid = dataclasses.replace(fluid, openings=openings, datum=datum)
        parts = (
            prescribed_velocity(velocity, conditions, fluid),
            prescribe(pressure, [], mesh.nodes.dtype),
        )
        constraints = Constraints.of(flow._operator._spaces, parts)
        means = _means(flow, fluid, conditions, constraints, in_time)
        faults = [is_bent(mesh, mesh._topology.faces(name)) for name in inlets]
        faults += [crosses_axis(mesh.nodes)] if flow.axisymmetric else []
        in_range = within_ranges(fluid.law.unwrap()) & (flow.density >= 0)
        in_range &= ~jnp.array(faults, bool).any()
        advice = messages(bool(inlets), flow.axisymmetric, in_time)
        return cls(fluid, constraints.with_means(means), in_range, advice)

    def in_step(self, inertia: Inertia) -> "Problem":
        fluid = dataclasses.replace(self.fluid, inertia=inertia)
        return self._replace(fluid=fluid, in_range=self.in_range & (inertia.rate > 0))

    def system(self, flow: "Flow") -> System:
        # Between walls at rest the lift is constant, and XLA would take seconds to fold it.
        lift = jax.lax.optimization_barrier(jax.lax.stop_gradient(self.constraints.lift))
        scale = _pressure_scale(flow, self.fluid, abs(lift).max())
        return System(flow._operator._bind(self.fluid), self.constraints, scales=(1, scale))

    def build(self, flow: "Flow") -> Build:
        system = self.system(flow)

        def at(stage: Stage | None) -> System:
            form = flow._operator._bind(dataclasses.replace(self.fluid, stage=stage))
            return dataclasses.replace(system, form=form)

        return at

    def solve(
        self,
        flow: "Flow",
        initial: Fields | None,
        settings: Settings,
        throw: bool,
        memory: Memory | None = None,
    ) -> tuple[Root, Memory]:
        build = self.build(flow)
        return find_next_root(build, initial, settings, self.in_range, throw, self.messages, memory)


def _pressure_scale(flow: "Flow", fluid: Fluid, speed: Array) -> Array:
    """Roughly the pressure change over a cell for unit velocity, so that units do not matter."""
    size = (flow._operator._geometry.weights.sum() / flow.mesh.num_cells) ** (1 / flow.mesh.dim)
    inertia = fluid.density * speed + fluid.reaction() * size
    return jax.lax.stop_gradient(fluid.law(speed / size) / size + inertia)

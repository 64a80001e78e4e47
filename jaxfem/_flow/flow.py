"""Steady incompressible flow."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from .._basis.polynomials import checked_degree
from .._kernels.dispatch import Backend
from .._mesh.mesh import Mesh
from .._operators.coefficients import PerCell, PerPoint
from .._operators.operator import Operator
from .._operators.weak_form import Fields
from .._ranges import check_ranges, parameter, within_ranges
from .._rheology import ViscosityLaw, checked_law
from .._solvers.constraints import Constraints
from .._solvers.direct import Direct
from .._solvers.dirichlet import prescribe
from .._solvers.failure import Status
from .._solvers.implicit import Root, find_root
from .._solvers.means import zero_means
from .._solvers.newton import Settings, Stage
from .._solvers.solve import PreconditionerName, check_choice, checked_limits
from .._solvers.system import Preconditioner, System
from .._space.space import Space
from .._tracing import Coefficient, Function, HashedByIdentity, float_array, is_concrete, values_at
from .conditions import (
    Condition,
    Pressure,
    check_cover,
    check_kinds,
    prescribed_velocity,
    vector_coefficient,
)
from .equations import Fluid, Opening, Upwinding, navier_stokes, opening_pressure
from .preconditioner import BlockMultigrid
from .solution import FlowSolution

_PICARD_STEPS = 3
_LARGEST_DIRECT = {2: 1_000_000, 3: 60_000}

_TOO_FAST = (
    "At a high Reynolds number there may be no steady flow, or the mesh may not resolve it. Refine "
    "the mesh, set streamline_diffusion=1, or pass the solution for a thicker fluid as `initial`."
)
_MESSAGES = {
    Status.NOT_FINITE: (
        "the residual is NaN or infinite at the start. Look for a negative viscosity, a boundary "
        "value or `initial` solution that is NaN, or a transform that tangles cells."
    ),
    Status.OUT_OF_STEPS: f"Newton's method ran out of steps; see `max_steps`. {_TOO_FAST}",
    Status.LOST: f"Newton's method got lost, even when coming from a slower flow. {_TOO_FAST}",
    Status.LINEAR_SOLVE: (
        "a linear solve made no progress. Check that the conditions determine the flow, or try "
        f"another `preconditioner`. {_TOO_FAST}"
    ),
    Status.UNBALANCED: (
        "the flow is enclosed, but what enters does not equal what leaves. Balance the Velocity "
        "conditions, or make one boundary a Pressure. (If all is periodic, the body force must "
        "sum to zero.)"
    ),
    Status.OUT_OF_RANGE: (
        "the density or a parameter of the law is NaN or outside its physical range, such as a "
        "negative viscosity."
    ),
}


class Flow(HashedByIdentity):
    """ρ (v·∇)v − ∇·(2ηD − pI) = f and ∇·v = 0, in Q_k with discontinuous P_(k−1) pressure.

    `boundaries` maps names to conditions, so that every boundary face has exactly one. `density` 0
    is creeping flow, and `body_force` is per unit volume. An enclosed flow has mean pressure 0.
    `streamline_diffusion`, typically 0.1 to 1, damps convection that the mesh does not resolve.
    """

    operator: Operator
    boundaries: dict[str, Condition]
    body_force: Coefficient | None
    preconditioner: Preconditioner
    density: Array = parameter(lower=0)
    streamline_diffusion: Array | None

    def __init__(
        self,
        mesh: Mesh,
        boundaries: Mapping[str, Condition],
        density: ArrayLike = 1,
        degree: int = 2,
        body_force: Any = None,
        *,
        preconditioner: PreconditionerName = "auto",
        backend: Backend = "auto",
        streamline_diffusion: ArrayLike | None = None,
    ):
        check_choice("preconditioner", preconditioner, get_args(PreconditionerName))
        velocity = Space(mesh, checked_degree(degree, least=2), mesh.dim)
        if mesh.dim == 1:
            raise ValueError("A flow needs a mesh in 2 or 3 dimensions, not 1.")
        check_kinds(boundaries)
        check_cover(mesh, list(boundaries))
        spaces = velocity, Space(mesh, degree - 1, discontinuous=True)
        openings = {
            name: Opening(name) for name, c in boundaries.items() if isinstance(c, Pressure)
        }
        self.operator = Operator(spaces, navier_stokes, boundary=openings, backend=backend)
        self.boundaries, self.density = dict(boundaries), float_array(density)
        self.streamline_diffusion = _checked_diffusion(streamline_diffusion)
        self.body_force = (
            None if body_force is None else vector_coefficient(body_force, "body_force")
        )
        large = self.num_unknowns > _LARGEST_DIRECT[mesh.dim]
        multigrid = preconditioner == "multigrid" or (preconditioner == "auto" and large)
        self.preconditioner = (BlockMultigrid if multigrid else Direct)(spaces)
        if self.density.shape:
            raise ValueError(f"density must be one number, not of shape {self.density.shape}.")
        check_ranges(self, "Flow")
        for check_shapes in _velocity_constraints, _datum:
            jax.eval_shape(lambda check=check_shapes: check(self, self.boundaries))
        jax.eval_shape(lambda: _body_force(self))

    @property
    def mesh(self) -> Mesh:
        return self.operator.spaces[0].mesh

    @property
    def num_unknowns(self) -> int:
        return sum(space.size for space in self.operator.spaces)

    def solve(
        self,
        law: ViscosityLaw,
        boundaries: Mapping[str, Condition] | None = None,
        initial: FlowSolution | None = None,
        rtol: ArrayLike | None = None,
        throw: bool = True,
        *,
        max_steps: int = 100,
    ) -> FlowSolution:
        """The steady flow. `boundaries` replaces the values of some conditions.

        `rtol` bounds the true residual, relative to that of fluid at rest. A solve that fails
        raises, or with `throw=False` gives NaN and `converged=False`.
        """
        law = checked_law(law)
        conditions = self._replaced(boundaries or {})
        if initial is not None and not isinstance(initial, FlowSolution):
            raise TypeError(
                f"initial must be a solution of this flow, not {type(initial).__name__}."
            )
        start = None if initial is None else self.operator.pack(initial.fields, "initial")
        rtol = checked_limits(rtol, max_steps)
        settings = Settings(self.preconditioner, rtol, "fgmres", max_steps, _PICARD_STEPS)
        root, fluid = _solve(self, Function(law), conditions, start, settings, throw)
        return FlowSolution(*root, self.operator, fluid)

    def _replaced(self, boundaries: Mapping[str, Condition]) -> dict[str, Condition]:
        check_kinds(boundaries)
        for name, condition in boundaries.items():
            check_choice("A name in boundaries", name, self.boundaries)
            if isinstance(condition, Pressure) != isinstance(self.boundaries[name], Pressure):
                raise ValueError(
                    f"The condition on {name!r} is {type(self.boundaries[name]).__name__}. To make "
                    f"it {type(condition).__name__}, build a new Flow."
                )
        return {**self.boundaries, **boundaries}


def _checked_diffusion(factor: ArrayLike | None) -> Array | None:
    if factor is None:
        return None
    array = float_array(factor)
    if array.shape or (is_concrete(array) and not 0 <= float(array) < math.inf):
        raise ValueError(f"streamline_diffusion must be a number, 0 or more, not {factor!r}.")
    return array


def _velocity_constraints(flow: Flow, conditions: Mapping[str, Condition]) -> Constraints:
    (velocity, pressure), dtype = flow.operator.spaces, flow.mesh.nodes.dtype
    parts = prescribed_velocity(velocity, conditions, dtype), prescribe(pressure, [], dtype)
    return Constraints.of(flow.operator.spaces, parts)


def _pressure_scale(flow: Flow, fluid: Fluid, speed: Array) -> Array:
    """Roughly the pressure change over a cell for unit velocity, so that units do not matter."""
    size = flow.operator.geometry.weights.sum(1).mean() ** (1 / flow.mesh.dim)
    return jax.lax.stop_gradient(fluid.law(speed / size) / size + fluid.density * speed)


def _datum(flow: Flow, conditions: Mapping[str, Condition]) -> Array:
    """A typical given pressure. Solving for the rest keeps an atmosphere from swamping it."""
    samples = [
        opening_pressure(name, condition.value, flow.operator.boundary[name][0].x[0, :, 0])
        for name, condition in conditions.items()
        if isinstance(condition, Pressure)
    ]
    return jax.lax.stop_gradient(jnp.array(samples or [0], flow.mesh.nodes.dtype).min())


def _body_force(flow: Flow) -> Array | PerPoint | None:
    """A function is evaluated once, not in every residual."""
    force, x = flow.body_force, flow.operator.points
    at = lambda force, x: values_at(force, x, (flow.mesh.dim,), "body_force")
    if force is None:
        return None
    return PerPoint(at(force, x)) if isinstance(force, Function) else at(force, x[0, 0])


def _upwinding(flow: Flow) -> Upwinding | None:
    (velocity, pressure), factor = flow.operator.spaces, flow.streamline_diffusion
    assert pressure.frames is not None
    metric = pressure.frames[:, 1:] * velocity.degree
    return None if factor is None else Upwinding(factor, PerCell(metric))


def _raised(flow: Flow, fields: Fields, by: Array) -> Fields:
    """Add a constant to the pressure."""
    return fields[0], fields[1].at[:: flow.operator.spaces[1].nodes_per_cell].add(
        by.astype(fields[1].dtype)
    )


@eqx.filter_jit
def _solve(
    flow: Flow,
    law: Function,
    conditions: dict[str, Condition],
    initial: Fields | None,
    settings: Settings,
    throw: bool,
) -> tuple[Root, Fluid]:
    pressures = {name: c.value for name, c in conditions.items() if isinstance(c, Pressure)}
    datum, constraints = _datum(flow, conditions), _velocity_constraints(flow, conditions)
    fluid = Fluid(law, flow.density, _body_force(flow), pressures, datum, _upwinding(flow))
    if not pressures:
        drifting = [] if conditions else [(0, axis) for axis in range(flow.mesh.dim)]
        means = zero_means(flow.operator.bind(fluid), [(1, 0), *drifting], datum.dtype)
        constraints = constraints.with_means(means)
    scales = 1, _pressure_scale(flow, fluid, abs(constraints.lift).max())

    def build(stage: Stage | None) -> System:
        params = dataclasses.replace(fluid, stage=stage)
        return System(flow.operator.bind(params), constraints, scales=scales)

    in_range = within_ranges(law.unwrap()) & (flow.density >= 0)
    start = initial and _raised(flow, initial, -datum)
    root = find_root(build, start, settings, in_range, throw, _MESSAGES)
    # The solution keeps no user's function, which might close over a tracer.
    return root._replace(fields=_raised(flow, root.fields, datum)), dataclasses.replace(
        fluid, pressures={}
    )

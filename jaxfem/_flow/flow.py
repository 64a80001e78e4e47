"""Incompressible flow, steady or in time."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, get_args

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree

from .._basis.polynomials import checked_degree
from .._checks import check_choice, checked_number
from .._kernels.dispatch import Backend
from .._mesh.mesh import Mesh
from .._multigrid import Direct, Preconditioner, choose_preconditioner
from .._operators.operator import Operator
from .._operators.weak_form import Fields
from .._ranges import check_ranges, parameter
from .._rheology import ViscosityLaw
from .._solvers.newton import Settings
from .._solvers.solve import checked_limits
from .._space.space import Space
from .._summary import Facts, Summarised
from .._tracing import Coefficient, HashedByIdentity, is_concrete
from .axis import check_section
from .checks import check_cover, check_kinds, check_places, check_seams, check_values
from .conditions import Condition, Open, of_kind, vector_coefficient
from .equations import Opening, navier_stokes
from .evolution import Run, evolve
from .picard import Picard
from .problem import Problem, at_this_moment, bulk_fluid, replaced, sampled_force
from .schedule import Schedule, Start, checked_observer
from .solution import FlowSolution
from .traced_law import TracedLaw

_PICARD_STEPS = 3

Boundaries = Mapping[str, Condition]
PreconditionerName = Literal["auto", "direct", "multigrid", "jacobi", "vanka"]


class Flow(HashedByIdentity, Summarised):
    """ρ Dv/Dt − ∇·(2ηD − pI) = f and ∇·v = 0, in Q_k with discontinuous P_(k−1) pressure.

    `boundaries` maps names to conditions, so that every boundary face has exactly one. `density` 0
    is creeping flow, and `body_force` is per unit volume. An enclosed flow has mean pressure 0.
    With `axisymmetric`, x is the axis and y the radius of a flow without swirl.
    `streamline_diffusion`, typically 0.1 to 1, damps convection that the mesh does not resolve.
    With `devices`, the flow is split between them.

    Attributes:
        boundaries: The condition for each name.
        body_force: The force f, or None.
        streamline_diffusion: Its factor, or None.
        density: The density ρ.
        axisymmetric: Whether the mesh is the section of a body of revolution.
    """

    _operator: Operator
    boundaries: dict[str, Condition]
    body_force: Coefficient | None
    _preconditioner: Preconditioner
    streamline_diffusion: Array | None
    density: Array = parameter(lower=0)
    axisymmetric: bool = eqx.field(static=True, default=False)

    def __init__(
        self,
        mesh: Mesh,
        boundaries: Boundaries,
        density: ArrayLike = 1,
        degree: int = 2,
        body_force: Any = None,
        axisymmetric: bool = False,
        preconditioner: PreconditionerName = "auto",
        devices: Sequence[Any] | None = None,
        *,
        backend: Backend = "auto",
        streamline_diffusion: ArrayLike | None = None,
    ):
        velocity = Space(mesh, checked_degree(degree, least=2), mesh.dim, devices=devices)
        mesh = mesh.whole()
        if mesh.dim == 1:
            raise ValueError("A flow needs a mesh in 2 or 3 dimensions, not 1.")
        check_choice("axisymmetric", axisymmetric, (False, True))
        self.axisymmetric = bool(axisymmetric)
        if axisymmetric:
            check_section(mesh)
        check_seams(mesh)
        check_kinds(boundaries)
        check_cover(mesh, list(boundaries))
        check_places(mesh, boundaries, self.axisymmetric)
        check_values(mesh, boundaries)
        spaces = velocity, Space(velocity.mesh, degree - 1, discontinuous=True)
        openings = {name: Opening(name) for name in of_kind(boundaries, Open)}
        self._operator = Operator(spaces, navier_stokes, boundary=openings, backend=backend)
        self.boundaries, self.density = dict(boundaries), checked_number("density", density)
        if streamline_diffusion is not None:
            streamline_diffusion = checked_number(
                "streamline_diffusion", streamline_diffusion, "non-negative"
            )
        if body_force is not None:
            body_force = vector_coefficient(body_force, "body_force")
        self.streamline_diffusion, self.body_force = streamline_diffusion, body_force
        check_choice("preconditioner", preconditioner, get_args(PreconditionerName))
        creeping = is_concrete(self.density) and not np.asarray(self.density).any()
        picard = Picard(creeping)
        self._preconditioner = choose_preconditioner(preconditioner, spaces, creeping, picard)
        check_ranges(self, "Flow")
        jax.eval_shape(lambda: sampled_force(self, self.body_force))

    @property
    def mesh(self) -> Mesh:
        """The mesh that the flow is solved on."""
        return self._operator._spaces[0].mesh

    @property
    def num_unknowns(self) -> int:
        """Of the velocity and the pressure together, those that conditions prescribe included."""
        return sum(
            len(space._layout.parts) * math.prod(space._value_shape)
            for space in self._operator._spaces
        )

    def _facts(self) -> Facts:
        return {
            "num_unknowns": self.num_unknowns,
            "degree": self._operator._spaces[0].degree,
            "density": self.density,
            "axisymmetric": self.axisymmetric or None,
            "body_force": self.body_force,
            "streamline_diffusion": self.streamline_diffusion,
            "boundaries": self.boundaries,
            "mesh": self.mesh,
            "devices": self.mesh._devices.count if self.mesh._devices else None,
            "preconditioner": "direct" if isinstance(self._preconditioner, Direct) else "multigrid",
        }

    def solve(
        self,
        law: ViscosityLaw,
        boundaries: Boundaries | None = None,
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
        traced = TracedLaw.of(law, self.mesh.nodes.dtype)
        flow = at_this_moment(self, replaced(self, boundaries or {}))
        if initial is not None and not isinstance(initial, FlowSolution):
            raise TypeError(
                f"initial must be a solution of this flow, not {type(initial).__name__}."
            )
        start = None if initial is None else self._operator._pack(initial._fields, "initial")
        settings = self._settings(rtol, max_steps)
        return _solve(flow, traced, start, settings, throw)

    def evolve(
        self,
        law: ViscosityLaw,
        initial: FlowSolution | Callable[[Array], Any] | ArrayLike | None,
        dt: ArrayLike,
        steps: int,
        observe: Callable[[FlowSolution], PyTree] | None = None,
        boundaries: Callable[[Array], Boundaries] | Boundaries | None = None,
        *,
        body_force: Callable[[Array], Any] | None = None,
        start_time: ArrayLike = 0,
        rtol: ArrayLike | None = None,
        throw: bool = True,
        max_steps: int = 100,
        progress: bool = True,
    ) -> tuple[FlowSolution, PyTree]:
        """The solution after `steps` implicit steps, and `observe(solution)` after each, stacked.

        `initial` is a solution, a velocity as a function of position, or None for rest.
        `boundaries(t)` replaces the values of some conditions, and `body_force(t)` the flow's own.
        The method is of second order, and the memory for a gradient grows as √steps.
        `rtol`, `throw` and `max_steps` apply to each step, as in `solve`.
        """
        flow = at_this_moment(self, self.boundaries)
        schedule = Schedule(self, start_time, dt, steps, boundaries, body_force)
        traced, start = TracedLaw.of(law, self.mesh.nodes.dtype), Start.of(flow, initial)
        run = Run(flow, traced, schedule, self._settings(rtol, max_steps), throw)
        return evolve(run, start, checked_observer(observe), progress)

    def _settings(self, rtol: ArrayLike | None, max_steps: int) -> Settings:
        rtol = checked_limits(rtol, max_steps)
        return Settings(self._preconditioner, rtol, "fgmres", max_steps, _PICARD_STEPS)


@eqx.filter_jit
def _solve(
    flow: Flow, law: TracedLaw, initial: Fields | None, settings: Settings, throw: bool
) -> FlowSolution:
    fluid = bulk_fluid(flow, law, flow.body_force)
    problem = Problem.pose(flow, fluid, flow.boundaries)
    root, _, min_rate = problem.solve(flow, initial, settings, throw)
    fluid = dataclasses.replace(fluid.with_min_rate(min_rate), datum=problem.fluid.datum)
    return FlowSolution(root, flow._operator, fluid)

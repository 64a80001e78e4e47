"""Incompressible flow, steady or in time."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, get_args

import equinox as eqx
import jax
from jaxtyping import Array, ArrayLike, PyTree

from .._basis import checked_degree
from .._checks import check_choice, checked_number
from .._kernels import Backend
from .._mesh import Mesh
from .._multigrid import Direct, Preconditioner, choose_preconditioner
from .._notices import announced
from .._operators import Fields, Operator
from .._ranges import check_ranges, parameter
from .._rheology import ViscosityLaw
from .._solvers import Clock, Settings, checked_function, take_steps
from .._space import Space
from .._summary import Facts, Summarised
from .._tracing import (
    Coefficient,
    HashedByIdentity,
    is_known_zero,
    position_snapshots,
    vector_coefficient,
)
from .checks import check_cover, check_kinds, check_places, check_seams, check_values
from .conditions import Condition, Open, of_kind
from .equations import Opening, navier_stokes
from .setup import Setup, Unsteady, sampled_force, solve_steady
from .solution import FlowSolution
from .traced_law import TracedLaw

Boundaries = Mapping[str, Condition]
PreconditionerName = Literal["auto", "direct", "multigrid", "jacobi", "vanka"]


class Flow(HashedByIdentity, Summarised):
    """ρ Dv/Dt − ∇·(2ηD − pI) = f and ∇·v = 0, in Q_k with discontinuous P_(k−1) pressure.

    `boundaries` maps names to conditions, so that every boundary face has exactly one. `density` 0
    is creeping flow, and `body_force` is per unit volume. An enclosed flow has mean pressure 0.
    With `axisymmetric` or a revolved mesh, x is the axis and y the radius of a flow without swirl.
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
    _given_unrevolved: bool = eqx.field(static=True)  # results are on the mesh as it was given
    streamline_diffusion: Array | None
    density: Array = parameter(lower=0)
    axisymmetric: bool = eqx.field(static=True, default=False)

    @announced("setting up a flow")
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
        check_choice("axisymmetric", axisymmetric, (False, True))
        if not isinstance(mesh, Mesh):
            raise TypeError(f"mesh must be a Mesh, not {type(mesh).__name__}.")
        if mesh.dim == 1:
            raise ValueError("A flow needs a mesh in 2 or 3 dimensions, not 1.")
        self._given_unrevolved, mesh = (
            not mesh.is_revolved,
            mesh.revolved() if axisymmetric else mesh,
        )
        velocity = Space(mesh, checked_degree(degree, least=2), mesh.dim, devices=devices)
        self.axisymmetric, mesh = mesh.is_revolved, mesh.whole()
        check_seams(mesh)
        check_kinds(boundaries)
        check_cover(mesh, list(boundaries))
        check_places(mesh, boundaries)
        check_values(mesh, boundaries)
        spaces = {"v": velocity, "p": Space(velocity.mesh, degree - 1, discontinuous=True)}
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
        creeping = is_known_zero(self.density)
        self._preconditioner = choose_preconditioner(preconditioner, self._operator, not creeping)
        check_ranges(self, "Flow")
        jax.eval_shape(lambda: sampled_force(self._operator, self.body_force))

    @property
    def mesh(self) -> Mesh:
        """The mesh that the flow is solved on, as it was given."""
        mesh = self._operator._spaces[0].mesh
        return mesh._plane() if self._given_unrevolved else mesh

    @property
    def num_unknowns(self) -> int:
        """The number of velocities and pressures, those that conditions prescribe included."""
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
        setup = self._setup(
            TracedLaw.of(law, self.mesh.nodes.dtype), self._checked(boundaries), None
        )
        if initial is not None and not isinstance(initial, FlowSolution):
            raise TypeError(
                f"initial must be a solution of this flow, not {type(initial).__name__}."
            )
        start = None if initial is None else self._start(initial)
        settings = Settings.of(self._preconditioner, rtol, max_steps, throw)
        return solve_steady(self._operator, setup, start, settings, self._given_unrevolved)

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
        The method is of second order, and the memory for a gradient grows as √steps. To go on
        from where `initial` stopped, pass `start_time=initial.time`.
        `rtol`, `throw` and `max_steps` apply to each step, as in `solve`.
        """
        dtype, operator = self.mesh.nodes.dtype, self._operator
        clock, traced = Clock(start_time, dt, steps, dtype), TracedLaw.of(law, dtype)
        observe = checked_function(observe, "observe", "a solution")

        def posed(fixed: tuple[Flow, TracedLaw], boundaries: Any, body_force: Any) -> Any:
            flow, law = fixed
            # Only `self` is sure to have a concrete mesh, on which conditions can be checked.
            setup = flow._setup(law, self._checked(boundaries), body_force)
            return setup.with_fluid(flow._operator)

        body_force = checked_function(body_force, "body_force", "time")
        data = clock.data(posed, (self, traced), boundaries=boundaries, body_force=body_force)
        equations = Unsteady(data, (self.density, None), operator, self._given_unrevolved)
        settings = Settings.of(self._preconditioner, rtol, max_steps, throw)
        last = initial._last_step if isinstance(initial, FlowSolution) else None
        return take_steps(equations, self._start(initial), last, clock, settings, observe, progress)

    def _start(self, initial: Any) -> Fields:
        """Return the fields of a solution, or those of a given velocity."""
        if isinstance(initial, FlowSolution):
            return self._operator._pack(self._operator._unpack(initial._fields), "initial")
        space, value = self._operator._spaces[0], 0 if initial is None else initial
        return self._operator._pack(
            {"v": space._interpolated(vector_coefficient(value, "initial"), "initial")}
        )

    def _checked(self, boundaries: Boundaries | None) -> Boundaries:
        """Check conditions that are to replace some of the flow's own."""
        boundaries, mesh = boundaries or {}, self._operator._spaces[0].mesh
        check_kinds(boundaries)
        for name, condition in boundaries.items():
            check_choice("A name in boundaries", name, self.boundaries)
            if isinstance(condition, Open) != isinstance(self.boundaries[name], Open):
                raise ValueError(
                    f"The condition on {name!r} is {type(self.boundaries[name]).__name__}. To make "
                    f"it {type(condition).__name__}, build a new Flow."
                )
        check_places(mesh, boundaries)
        return boundaries

    def _setup(self, law: TracedLaw, boundaries: Boundaries, body_force: Any) -> Setup:
        """Replace some of the flow's own data, and take the user's functions as they are now."""
        mesh, force = self.mesh, self.body_force
        if body_force is not None:
            force = vector_coefficient(body_force, "body_force(t)")
        now = position_snapshots(
            ({**self.boundaries, **boundaries}, force), mesh.dim, mesh.nodes.dtype
        )
        return Setup(law, self.density, self.streamline_diffusion, *now)

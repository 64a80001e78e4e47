"""Incompressible flow, steady or in time."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PyTree

from .._basis import checked_degree
from .._checks import check_choice, checked_number
from .._kernels import Backend
from .._mesh import Mesh
from .._multigrid import Direct, Preconditioner, choose_preconditioner, choose_shifted_inverse
from .._notices import announced
from .._operators import Operator
from .._quiet import throws
from .._ranges import check_ranges, parameter
from .._rheology import ViscosityLaw
from .._solvers import (
    Clock,
    Eigenpairs,
    ErrorEstimate,
    Settings,
    added_degrees,
    checked_function,
    checked_target,
    find_eigenpairs,
    take_steps,
)
from .._space import Space
from .._summary import Facts, Summarised
from .._tracing import (
    Coefficient,
    HashedByIdentity,
    is_known_zero,
    position_snapshots,
    vector_coefficient,
)
from .adaptivity import refine_until
from .checks import (
    check_apart,
    check_cover,
    check_kinds,
    check_places,
    check_seams,
    check_turning,
    check_values,
    replacements,
)
from .conditions import Condition
from .heat import Heat, ThermalCondition
from .setup import (
    Setup,
    Unsteady,
    error_of,
    flow_operator,
    masses,
    pencil_at,
    sampled_force,
    solve_steady,
)
from .solution import FlowSolution
from .start import Start
from .temperatures import Levels
from .traced_law import TracedLaw

Boundaries = Mapping[str, Condition]
Replacements = Mapping[str, Condition | ThermalCondition | tuple[Condition, ThermalCondition]]
PreconditionerName = Literal["auto", "direct", "multigrid", "multigrid_float32", "jacobi", "vanka"]


class Flow(HashedByIdentity, Summarised):
    """ρ Dv/Dt − ∇·(2ηD − pI) = f and ∇·v = 0, in Q_k with discontinuous P_(k−1) pressure.

    `boundaries` maps names to conditions, so that every boundary face has exactly one. `density` 0
    is creeping flow, and `body_force` is per unit volume. An enclosed flow has mean pressure 0.
    With `axisymmetric` or a revolved mesh, x is the axis and y the radius. With `swirl` too,
    vectors are (axial, radial, azimuthal). `heat` adds a temperature.
    `streamline_diffusion`, typically 0.1 to 1, damps convection that the mesh does not resolve.
    With `devices`, the flow is split between them.

    Attributes:
        boundaries: The condition for each name.
        body_force: The force f, or None.
        streamline_diffusion: Its factor, or None.
        density: The density ρ.
        axisymmetric: Whether the mesh is the section of a body of revolution.
        swirl: Whether the fluid may turn about the axis.
        heat: What governs the temperature, or None.
    """

    _operator: Operator
    boundaries: dict[str, Condition]
    body_force: Coefficient | None
    _preconditioner: Preconditioner
    _choice: PreconditionerName = eqx.field(static=True)
    _given_unrevolved: bool = eqx.field(static=True)  # results are on the mesh as it was given
    streamline_diffusion: Array | None
    density: Array = parameter(lower=0)
    axisymmetric: bool = eqx.field(static=True, default=False)
    swirl: bool = eqx.field(static=True, default=False)
    heat: Heat | None = None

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
        swirl: bool = False,
        heat: Heat | None = None,
    ):
        check_choice("axisymmetric", axisymmetric, (False, True))
        check_choice("swirl", swirl, (False, True))
        if not isinstance(heat, Heat | None):
            raise TypeError(f"heat must be a Heat or None, not {type(heat).__name__}.")
        if not isinstance(mesh, Mesh):
            raise TypeError(f"mesh must be a Mesh, not {type(mesh).__name__}.")
        if mesh.dim == 1:
            raise ValueError("A flow needs a mesh in 2 or 3 dimensions, not 1.")
        self._given_unrevolved, mesh = (
            not mesh.is_revolved,
            mesh.revolved() if axisymmetric else mesh,
        )
        degree, split = checked_degree(degree, least=2), mesh
        self.axisymmetric, mesh = mesh.is_revolved, mesh.whole()
        if swirl and not mesh.is_revolved:
            raise ValueError("swirl=True is for a flow around an axis. Add axisymmetric=True.")
        self.swirl, self.heat = bool(swirl), heat
        check_seams(mesh)
        check_kinds(boundaries)
        check_cover(mesh, list(boundaries))
        check_places(mesh, boundaries)
        check_turning(mesh, boundaries, swirl)
        check_values(mesh, boundaries, mesh.dim + swirl)
        if heat is not None:
            check_apart(mesh, list(heat.boundaries))
            check_values(mesh, heat.boundaries, mesh.dim + swirl)
            heat._check_buoyancy(mesh.dim + swirl, mesh.nodes.dtype)
        self._operator = flow_operator(split, degree, boundaries, swirl, heat, devices, backend)
        self.boundaries, self.density = dict(boundaries), checked_number("density", density)
        if streamline_diffusion is not None:
            streamline_diffusion = checked_number(
                "streamline_diffusion", streamline_diffusion, "non-negative"
            )
        if body_force is not None:
            body_force = vector_coefficient(body_force, "body_force")
        self.streamline_diffusion, self.body_force = streamline_diffusion, body_force
        check_choice("preconditioner", preconditioner, get_args(PreconditionerName))
        self._choice = preconditioner
        convects = heat is not None or not is_known_zero(self.density)
        self._preconditioner = choose_preconditioner(preconditioner, self._operator, convects)
        check_ranges(self, "Flow")
        jax.eval_shape(lambda: sampled_force(self._operator, self.body_force))

    @property
    def mesh(self) -> Mesh:
        """The mesh that the flow is solved on, as it was given."""
        mesh = self._operator._spaces[0].mesh
        return mesh._plane() if self._given_unrevolved else mesh

    @property
    def num_unknowns(self) -> int:
        """The number of all unknowns, with those that conditions prescribe, but no stresses."""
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
            "swirl": self.swirl or None,
            "heat": self.heat,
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
        boundaries: Replacements | None = None,
        initial: FlowSolution | None = None,
        rtol: ArrayLike | None = None,
        throw: bool = True,
        *,
        max_steps: int = 100,
    ) -> FlowSolution:
        """The steady flow. `boundaries` replaces the values of some conditions, or of the heat's.

        `rtol` bounds the true residual, relative to that of fluid at rest. A solve that fails
        raises, or with `throw=False` gives NaN and `converged=False`.
        """
        operator, setup, start = self._steady(law, boundaries, initial)
        settings = self._settings(operator, rtol, max_steps, throw)
        return solve_steady(operator, setup, start, settings, self._given_unrevolved)

    def _operator_for(self, law: TracedLaw) -> Operator:
        """Return the flow's operator, to which an elastic law adds fields."""
        if law.elasticity is None:
            return self._operator
        space, backend = self._operator._spaces[0], self._operator.backend
        own = space.mesh, space.degree, self.boundaries, self.swirl, self.heat
        return flow_operator(*own, backend=backend, elasticity=law.elasticity)

    def _settings(self, operator: Operator, rtol: Any, max_steps: int, throw: bool) -> Settings:
        is_own = operator is self._operator
        chosen = self._preconditioner if is_own else choose_preconditioner(self._choice, operator)
        return Settings.of(chosen, rtol, max_steps, throw)

    def _steady(
        self, law: ViscosityLaw, boundaries: Replacements | None, initial: FlowSolution | None
    ) -> tuple[Operator, Setup, Any]:
        """Return the operator and the data of a steady solve, and its start or None."""
        setup = self._setup(self._traced(law), self._checked(boundaries), None, None)
        operator = self._operator_for(setup.law)
        if initial is not None and not isinstance(initial, FlowSolution):
            raise TypeError(
                f"initial must be a solution of this flow, not {type(initial).__name__}."
            )
        if setup.heat is not None:
            if not setup.heat._sets_level:
                raise ValueError(
                    "No boundary sets the level of a steady temperature. Give the Heat a "
                    "Temperature or a Cooling, or use evolve."
                )
            setup = setup._replace(levels=Levels.of(self._operator._spaces[-1], setup.heat))
        start = initial and Start.of(operator, initial).unknowns(setup.levels)
        return operator, setup, start

    def _on(self, mesh: Mesh, degree: int) -> "Flow":
        """Return the same flow on another mesh, or of another degree."""
        kept = "body_force", "axisymmetric", "streamline_diffusion", "swirl", "heat"
        options: dict[str, Any] = {name: getattr(self, name) for name in kept}
        options |= {"backend": self._operator.backend, "preconditioner": self._choice}
        mesh = mesh._on(self.mesh._devices)
        return Flow(mesh, self.boundaries, self.density, degree, **options)

    def estimate_error(
        self,
        law: ViscosityLaw,
        goal: Callable[[FlowSolution], ArrayLike],
        boundaries: Replacements | None = None,
        initial: FlowSolution | None = None,
        *,
        degree: int | None = None,
        throw: bool = True,
        max_steps: int = 100,
    ) -> ErrorEstimate:
        """Solve, and estimate the error that the mesh leaves in the number `goal(solution)`.

        The flow is solved again at a higher `degree`, by default 1.6 times its own.
        """
        checked_function(goal, "goal", "a solution")
        own = self._operator._spaces[0].degree
        richer = self._on(self.mesh, own + added_degrees(own, degree))
        solution = self.solve(law, boundaries, initial, None, throw, max_steps=max_steps)
        operator, setup, start = richer._steady(law, boundaries, solution)
        settings = richer._settings(operator, None, max_steps, throw)
        return error_of(solution, goal, operator, setup, start, settings)

    def adapt(
        self,
        law: ViscosityLaw,
        goal: Callable[[FlowSolution], ArrayLike],
        rtol: float = 1e-3,
        boundaries: Replacements | None = None,
        *,
        atol: float = 0,
        max_cells: int = 50_000,
        progress: bool = True,
    ) -> ErrorEstimate:
        """Refine the mesh until the error of `goal(solution)` is within `atol` + `rtol` of it.

        It returns the last estimate, whose `.solution.mesh` serves for further flows. `goal` must
        locate its probes in `solution.mesh`. This runs from Python, and compiles for each mesh.
        """

        def estimate_on(mesh: Mesh, initial: FlowSolution | None) -> ErrorEstimate:
            flow = self if initial is None else self._on(mesh, self._operator._spaces[0].degree)
            return flow.estimate_error(law, goal, boundaries, initial)

        return refine_until(estimate_on, self.mesh, rtol, atol, max_cells, progress)

    def eigenpairs(
        self, solution: FlowSolution, count: int, near: ArrayLike = 0, *, throw: bool = True
    ) -> Eigenpairs:
        """The `count` disturbances of a steady solution whose rates λ are nearest to `near`.

        Each goes as exp(−λt), so the flow is unstable if a real part is negative. Values and
        vectors are complex. The vectors are named "v" and "p", with swirl "omega" for the angular
        velocity, with heat "T", and for an elastic fluid "mode 0" and so on.
        """
        is_solution, dtype = isinstance(solution, FlowSolution), self.mesh.nodes.dtype
        operator = self._operator_for(solution._fluid.law) if is_solution else self._operator
        is_own = is_solution and solution._operator._keys == operator._keys
        if not is_own or solution._fields[0].shape != operator._spaces[0].shape:
            raise ValueError("The first argument must be a solution of this flow.")
        if is_known_zero(self.density) and self.heat is None and solution._fluid.polymer is None:
            raise ValueError("A creeping flow has no eigenvalues. Give the Flow a density.")
        near, _ = checked_target(near, count, self.num_unknowns, dtype)
        chosen = choose_shifted_inverse(self._choice, operator, True, jnp.iscomplexobj(near))
        conditions = position_snapshots(self.boundaries, self.mesh.dim, dtype)
        pencil = pencil_at(solution, conditions, abs(near))
        values, vectors, converged = find_eigenpairs(
            pencil, chosen, count, near, True, throws(throw)
        )
        return Eigenpairs(values, operator._unpack(vectors), converged)

    def evolve(
        self,
        law: ViscosityLaw,
        initial: FlowSolution | Callable[[Array], Any] | ArrayLike | None,
        dt: ArrayLike,
        steps: int,
        observe: Callable[[FlowSolution], PyTree] | None = None,
        boundaries: Callable[[Array], Replacements] | Replacements | None = None,
        *,
        body_force: Callable[[Array], Any] | None = None,
        start_time: ArrayLike = 0,
        rtol: ArrayLike | None = None,
        throw: bool = True,
        max_steps: int = 100,
        progress: bool = True,
        initial_temperature: Any = None,
    ) -> tuple[FlowSolution, PyTree]:
        """The solution after `steps` implicit steps, and `observe(solution)` after each, stacked.

        `initial` is a solution, a velocity as a function of position, or None for rest.
        `boundaries(t)` replaces the values of some conditions, and `body_force(t)` the flow's own.
        The method is of second order, and the memory for a gradient grows as √steps. To go on
        from where `initial` stopped, pass `start_time=initial.time`.
        `initial_temperature` is a number or a function of position. By default it is that of
        `initial`, or else the middle of those on the boundaries.
        `rtol`, `throw` and `max_steps` apply to each step, as in `solve`.
        """
        clock, traced = Clock(start_time, dt, steps, self.mesh.nodes.dtype), self._traced(law)
        operator = self._operator_for(traced)
        observe = checked_function(observe, "observe", "a solution")
        start = Start.of(operator, initial, initial_temperature)
        levels = self._levels_in_time(clock, boundaries, start.temperatures())

        def posed(fixed: Any, boundaries: Any, body_force: Any) -> Any:
            flow, operator, law, levels = fixed
            # Only `self` is sure to have a concrete mesh, on which conditions can be checked.
            setup = flow._setup(law, self._checked(boundaries), body_force, levels)
            return setup.with_fluid(operator)

        body_force = checked_function(body_force, "body_force", "time")
        fixed = self, operator, traced, levels
        data = clock.data(posed, fixed, boundaries=boundaries, body_force=body_force)
        inertias = masses(operator, traced, self.density, self.heat)
        equations = Unsteady(data, inertias, operator, self._given_unrevolved)
        settings = self._settings(operator, rtol, max_steps, throw)
        fields, last = start.unknowns(levels), start.last_step
        return take_steps(equations, fields, last, clock, settings, observe, progress)

    def _traced(self, law: ViscosityLaw) -> TracedLaw:
        traced = TracedLaw.of(law, self.mesh.nodes.dtype)
        if "temperature" in traced.state and self.heat is None:
            raise ValueError(
                "The law depends on the temperature, and the flow has none. Build it with "
                "heat=Heat(…), or for one temperature throughout pass law.at(temperature)."
            )
        return traced

    def _levels_in_time(
        self, clock: Clock, boundaries: Any, initial: Array | None
    ) -> Levels | None:
        if self.heat is None:
            return None
        if initial is None and not self.heat._sets_level:
            raise ValueError("No boundary has a temperature, so pass initial_temperature.")

        def at_step(fixed: tuple[Heat, Space], boundaries: Any) -> Levels:
            heat, space = fixed
            return Levels.of(space, heat._snapshot(self._checked(boundaries)[1], space.mesh))

        data = clock.data(at_step, (self.heat, self._operator._spaces[-1]), boundaries=boundaries)
        return clock.throughout(data).after(initial)

    def _checked(self, boundaries: Replacements | None) -> tuple[Boundaries, dict[str, Any]]:
        """Check conditions that are to replace some of the flow's own, and some of the heat's."""
        mesh, thermal = self._operator._spaces[0].mesh, self.heat and self.heat.boundaries
        own, thermal = replacements(boundaries or {}, self.boundaries, thermal)
        check_places(mesh, own)
        check_turning(mesh, own, self.swirl)
        return own, thermal

    def _setup(
        self, law: TracedLaw, replaced: Any, body_force: Any, levels: Levels | None
    ) -> Setup:
        """Replace some of the flow's own data, and take the user's functions as they are now."""
        (boundaries, thermal), mesh, force = replaced, self.mesh, self.body_force
        if body_force is not None:
            force = vector_coefficient(body_force, "body_force(t)")
        conditions, force = position_snapshots(
            ({**self.boundaries, **boundaries}, force), mesh.dim, mesh.nodes.dtype
        )
        heat = self.heat and self.heat._snapshot(thermal, mesh)
        return Setup(law, self.density, self.streamline_diffusion, conditions, force, heat, levels)

"""A solved flow, and what can be read from it."""

import dataclasses
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .._mesh import Probes
from .._operators import Field, Operator, faces_touching, flux_through
from .._solvers import Inertia, LastStep, Root, with_cutoff
from .._space import Space, face_geometry, mean_normals, normal_weights
from .._summary import Facts, Summarised
from .._tracing import float_array
from .equations import Fluid
from .gradients import axial, gradient_at, shear_rate, vorticity, wall_shear


class FlowSolution(Summarised):
    """A solved flow, from `flow.solve` or `flow.evolve`. All its results can be differentiated.

    Probes come from `mesh.locate`. Results that take the velocity's gradient average it where cells
    meet, and are one order less accurate than the velocity.

    Attributes:
        converged: Whether the solve met its tolerance. If not, the results are NaN.
        steps: Of Picard's and Newton's methods.
        iterations: Of the Krylov method, summed over the steps.
    """

    _fields: tuple[Array, ...]  # the pressure is measured from the fluid's datum
    converged: Array
    steps: Array
    iterations: Array
    _operator: Operator = eqx.field(repr=False)
    _fluid: Fluid = eqx.field(repr=False)
    _pressure: Array = eqx.field(repr=False)  # with the datum
    _inertia: Inertia | None = eqx.field(repr=False)
    _last_step: LastStep | None = eqx.field(repr=False)
    _given_unrevolved: bool = eqx.field(static=True)  # results are on the mesh as it was given

    def __init__(
        self,
        root: Root,
        operator: Operator,
        fluid: Fluid,
        given_unrevolved: bool,
        inertia: Inertia | None = None,
        last: LastStep | None = None,
    ):
        self._fields, self.converged, self.steps, self.iterations, min_rate = root
        self._fluid = with_cutoff(dataclasses.replace(fluid, openings={}), min_rate)
        self._operator, self._inertia, self._last_step = operator, inertia, last
        self._pressure = fluid.datum.added_to(operator._spaces[1], root.fields[1])
        self._given_unrevolved = given_unrevolved

    @property
    def time(self) -> Array | None:
        """The time that `evolve` had reached; None for a steady flow."""
        return None if self._last_step is None else self._last_step.end

    @property
    def velocity_field(self) -> Field:
        """The velocity, on its continuous space."""
        return Field(self._space(0), self._fields[0])

    @property
    def pressure_field(self) -> Field:
        """The pressure, on its discontinuous space."""
        return Field(self._space(1), self._pressure)

    @property
    def shear_rate_field(self) -> Field:
        """`shear_rate` at the velocity's nodes."""
        return self._field(self._derived(shear_rate))

    @property
    def viscosity_field(self) -> Field:
        """`viscosity` at the velocity's nodes."""
        return self._field(self._derived(Fluid.viscosity))

    @property
    def vorticity_field(self) -> Field:
        """`vorticity` at the velocity's nodes."""
        return self._field(self._derived(vorticity))

    def _facts(self) -> Facts:
        fields = {"velocity": self._fields[0], "pressure": self._pressure}
        return super()._facts() | {"time": self.time, "law": self._fluid.law.given} | fields

    def velocity(self, probes: Probes) -> Float[Array, "count dim"]:
        """The velocity at each probe."""
        return self._operator._spaces[0].evaluate(self._fields[0], probes)

    def pressure(self, probes: Probes) -> Float[Array, " count"]:
        """The pressure at each probe; between cells, the mean of them all."""
        return self._operator._spaces[1].evaluate(self._pressure, probes)

    def shear_rate(self, probes: Probes) -> Float[Array, " count"]:
        """√(2 D:D) at each probe."""
        return self._derived(shear_rate, probes)

    def viscosity(self, probes: Probes) -> Float[Array, " count"]:
        """The law's viscosity for the shear rate at each probe."""
        return self._derived(Fluid.viscosity, probes)

    def vorticity(self, probes: Probes) -> Float[Array, "count ..."]:
        """∇ × v; in 2D its one component, ∂v_y/∂x − ∂v_x/∂y."""
        return self._derived(vorticity, probes)

    @eqx.filter_jit
    def wall_shear_stress_field(self, name: str) -> Field:
        """The tangential force per area of the fluid on a boundary; 0 at the nodes off it."""
        space, v = self._space(0), self._fields[0]
        nodes, faces = space.boundary_nodes(name), space.mesh._topology.faces(name)
        gradients = space._devices.pick(gradient_at(self._operator, self._fluid, v, None), nodes)
        normals = mean_normals(space, faces, nodes)
        stresses = jax.vmap(wall_shear, (None, 0, 0))(self._fluid, gradients, normals)
        return Field(space, space._devices.put(stresses.astype(v.dtype), nodes, len(v)))

    @eqx.filter_jit
    def wall_shear_stress(self, name: str, probes: Probes) -> Float[Array, "count dim"]:
        """The tangential force per area of the fluid on a boundary; NaN at probes off it."""
        field = self.wall_shear_stress_field(name)
        space, stress = field.space, field.array
        # Only the boundary's nodes count, so a probe may miss a curved wall by a little.
        nodes = space.boundary_nodes(name)
        ones = jnp.ones((len(nodes), space.mesh.dim), stress.dtype)
        share = space.evaluate(space._devices.put(ones, nodes, len(stress)), probes)
        on_it = share > 0.9
        values = space.evaluate(stress, probes) / jnp.where(on_it, share, 1)
        return jnp.where(on_it, values, jnp.nan)

    @eqx.filter_jit
    def force(self, name: str) -> Float[Array, " dim"]:
        """The force of the fluid on one boundary; in plane flow, per unit depth.

        It comes from the residual at the boundary's nodes, which converges much faster than the
        stress. At the boundary's rim that includes a share of its neighbours, which is taken out.
        """
        total = self._nodal_forces(name).sum(0)
        return total.at[1].subtract(total[1]) if self._fluid.axisymmetric else total

    def torque(self, name: str, about: ArrayLike = 0) -> Float[Array, "..."]:
        """The moment of `force` about a point; in plane flow its z component, per unit depth."""
        space, about = self._operator._spaces[0], float_array(about)
        if self._fluid.axisymmetric:
            raise ValueError("A flow around an axis has no swirl, and so exerts no torque.")
        if about.shape not in ((), (space.mesh.dim,)):
            raise ValueError(f"about must have shape ({space.mesh.dim},), not {about.shape}.")
        arms = space.positions(space.boundary_nodes(name)) - about.reshape(1, -1)
        moments = jnp.matmul(arms.T, self._nodal_forces(name), precision="highest")
        return axial(moments.T)

    @eqx.filter_jit
    def flow_rate(self, name: str) -> Float[Array, ""]:
        """The volume that leaves through a boundary in unit time; in plane flow, per unit depth."""
        space = self._operator._spaces[0]
        geometry = face_geometry(space, space.mesh._topology.faces(name))
        return (normal_weights(space, geometry)[0] * self._fields[0]).sum()

    @eqx.filter_jit
    def _nodal_forces(self, name: str) -> Float[Array, "nodes dim"]:
        form, space = self._operator._bind(self._fluid), self._operator._spaces[0]
        form = form if self._inertia is None else self._inertia.added_to(form)
        topology, nodes = space.mesh._topology, space.boundary_nodes(name)
        faces, (residual, _) = topology.faces(name), form.with_terms(form.terms[:1])(self._fields)
        if len(rim := faces_touching(space, faces, topology.outer_faces)):
            residual -= flux_through(form, self._fields, rim)[0]
        forces, datum = -space._devices.pick(residual, nodes), self._fluid.datum
        if datum.level is None:
            return forces
        areas = normal_weights(space, face_geometry(space, faces))[0]
        at_rest = jax.vmap(datum.at)(space.positions(nodes))[:, None]
        return forces + (at_rest * space._devices.pick(areas, nodes)).astype(forces.dtype)

    @eqx.filter_jit
    def _derived(self, quantity: Callable, probes: Probes | None = None) -> Array:
        gradients = gradient_at(self._operator, self._fluid, self._fields[0], probes)
        return jax.vmap(lambda gradient: quantity(self._fluid, gradient))(gradients)

    def _space(self, which: int) -> Space:
        """Return a space on the mesh that the user gave."""
        space = self._operator._spaces[which]
        return (
            eqx.tree_at(lambda s: s.mesh, space, space.mesh._plane())
            if self._given_unrevolved
            else space
        )

    def _field(self, by_node: Array) -> Field:
        space = self._space(0)
        components = by_node.shape[1] if by_node.ndim > 1 else None
        return Field(Space(space.mesh, space.degree, components), space._layout.masked(by_node))

"""A Picard step's equations with their coefficients stored: cheap to apply, and well behaved."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._multigrid import cell_metrics
from .._operators.coefficients import PerPoint
from .._operators.weak_form import Fields, Integrand, WeakForm
from .equations import Fluid, Frozen, Inertia

# Times ρ |v| h, added to the viscosity, to bring convection into the smoother's ellipse.
_UPWINDING = 0.1


@dataclasses.dataclass(frozen=True)
class Picard:
    """The approximation of a flow's Jacobian that multigrid inverts."""

    creeping: bool

    def __call__(self, form: WeakForm, fields: Fields) -> list[Integrand | None]:
        cells, *openings = form.terms
        integrand = cells.integrand.unwrap()
        fluid: Fluid = integrand.params

        def at_point(v: Array, grad_v: Array, x: Array) -> tuple[Array, Array]:
            return fluid.viscosity(fluid.gradient(v, grad_v, x)), fluid.wind(v)

        sampled = form.spaces[0]._sample(at_point, fields[0], cells.geometry)
        viscosity, wind = jax.tree.map(lambda each: each.astype(fields[0].dtype), sampled)
        if not self.creeping:
            metrics = cell_metrics(form)[:, None]
            crossing = jnp.linalg.norm((metrics * wind[:, :, None]).sum(3), axis=2)
            viscosity += _UPWINDING * 2 * wind.shape[2] * crossing / (metrics**2).sum((2, 3))
        frozen = Frozen(PerPoint(viscosity), None if self.creeping else PerPoint(wind))
        inertia = (
            None if self.creeping or fluid.inertia is None else Inertia(fluid.inertia.rate, None)
        )
        linear = Fluid(
            None,
            fluid.density,
            None,
            {},
            inertia=inertia,
            frozen=frozen,
            axisymmetric=fluid.axisymmetric,
        )
        return [dataclasses.replace(integrand, params=linear), *[None] * len(openings)]

"""A block-triangular preconditioner for slow flow, whose fine levels store no matrix."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array

from .._operators.coefficients import FieldValue, PerPoint
from .._operators.weak_form import Fields, Term, Values, WeakForm
from .._solvers.constraints import Constraints, flatten, unflatten
from .._solvers.direct import Direct
from .._solvers.multigrid import Multigrid
from .._solvers.system import Preconditioner
from .._space.space import Space
from .equations import Fluid

# Times ρ |v| h, added to the viscosity. With much less, Jacobi smoothing diverges on convection.
_UPWINDING = 0.3
_LARGEST_DIRECT = {2: 1_000_000, 3: 60_000}


class _Prepared(NamedTuple):
    coefficients: tuple[PerPoint, PerPoint]  # viscosity and momentum density
    pressure_mass: Array
    levels: Any


def _oseen(coefficients: Any, fields: Values, x: Array, normal: Array) -> Values:
    (viscosity, wind), grad_u = coefficients, fields[0].grad
    return (FieldValue(grad_u @ wind, viscosity * (grad_u + grad_u.T)),)


def _compliance(coefficients: Any, fields: Values, x: Array, normal: Array) -> Values:
    ((p, grad_p),) = fields
    return (FieldValue(p / (2 * coefficients[0]), jnp.zeros_like(grad_p)),)


def _block(form: WeakForm, which: int, integrand: Callable, coefficients: Any) -> WeakForm:
    term = Term(form.terms[0].geometry, Partial(integrand, coefficients))
    return WeakForm((form.spaces[which],), (term,), form.backend)


class BlockMultigrid(Preconditioner):
    """Multigrid for the velocity; for the pressure, its mass matrix weighted by 1/viscosity.

    Pressure modes are nearly orthogonal, so the diagonal of that matrix is enough.
    """

    velocity: Multigrid

    def __init__(self, spaces: tuple[Space, ...]):
        self.velocity = Multigrid(spaces[0])

    def prepare(self, form: WeakForm, fields: Fields, constraints: Constraints) -> _Prepared:
        fluid: Fluid = form.terms[0].integrand.unwrap().params
        geometry, space = form.terms[0].geometry, form.spaces[0]
        at_point = lambda v, grad_v, x: (fluid.viscosity(grad_v), fluid.wind(v))
        viscosity, wind = space.sample(at_point, fields[0], geometry)
        size = geometry.weights.sum(1, keepdims=True) ** (1 / space.mesh.dim)
        viscosity += _UPWINDING * size * jnp.linalg.norm(wind, axis=2)
        coefficients = PerPoint(viscosity), PerPoint(wind)
        (mass,) = _block(form, 1, _compliance, coefficients).lumped_diagonal(fields[1:])
        levels = self.velocity.prepare(
            _block(form, 0, _oseen, coefficients), fields[:1], constraints
        )
        return _Prepared(coefficients, mass, levels)

    def apply(
        self, prepared: _Prepared, jacobian: WeakForm, constraints: Constraints, b: Array
    ) -> Array:
        momentum, continuity = unflatten(jacobian.spaces, b)
        p = -continuity / prepared.pressure_mass
        rest = constraints.release((momentum - jacobian((jnp.zeros_like(momentum), p))[0]).ravel())
        oseen = _block(jacobian, 0, _oseen, prepared.coefficients)
        return flatten([self.velocity.apply(prepared.levels, oseen, constraints, rest), p])


def choose_preconditioner(name: str, spaces: tuple[Space, ...], density: Array) -> Preconditioner:
    large = sum(space.size for space in spaces) > _LARGEST_DIRECT[spaces[0].mesh.dim]
    multigrid = name == "multigrid" or (name == "auto" and large)
    return (BlockMultigrid if multigrid else Direct)(spaces)

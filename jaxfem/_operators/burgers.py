"""The Burgers operator: convection and diffusion, with a viscosity that depends on the shear."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from .._basis import Quadrature, gauss, working_dtype
from .._kernels import Backend
from .._mesh import interpolate
from .._rheology import ViscosityLaw, checked_law
from .._space import Space
from .._summary import Facts, Summarised
from .._tracing import Function, HashedByIdentity, float_array
from .block_csr import BlockCSR
from .coefficients import Field, PerRow, scalar_at
from .helmholtz import need_velocity_space
from .operator import Operator
from .regions import on_cells, scalar_coefficient


def _point(u: Array, grad_u: Array, x: Array, params: Any) -> tuple[Array, Array]:
    """Return the integrand of A(v)u; without `delta`, only the terms of the defect."""
    law, coefficients, (v, grad_v), delta = params
    factor = lambda name: scalar_at(coefficients[name], x, name)
    strain, advection = grad_v + grad_v.T, grad_u @ v
    rate_squared = jnp.sum(strain**2) / 2
    viscosity, slope = jax.jvp(law.unwrap().viscosity, (rate_squared,), (jnp.ones_like(x[0]),))
    source = factor("beta") * advection + factor("theta") * u
    flux = viscosity * (grad_u + grad_u.T)
    if delta is not None:
        source += factor("frechet_beta") * grad_v @ u
        flux += factor("frechet_material") * 2 * slope * jnp.sum(strain * grad_u) * strain
        flux += delta * jnp.outer(advection, v)
    return source, flux


class _Frozen(eqx.Module):
    params: Any

    def __call__(self, u: Array, grad_u: Array, x: Array, _: Any) -> tuple[Array, Array]:
        return _point(u, grad_u, x, self.params)


class Burgers(HashedByIdentity, Summarised):
    """For a velocity v, with S(u) = ∇u + ∇uᵀ and the shear rate g of v, A(v)u integrates

        ν(g) S(u):∇z + beta (v·∇u)·z + theta u·z

    which alone make the defect, and

        frechet_beta (u·∇v)·z + frechet_material ν′(g)/g (S(v):∇u)(S(v):∇z) + δ (v·∇u)·(v·∇z).

    In each cell δ = sd_delta (h / sd_v_norm) 2 Re / (1 + Re), with h its length along v and
    Re = |v| h / sd_nu, both at its centre. `sd_nu=0` is the limit of large Re, and `sd_v_norm`
    defaults to the largest nodal speed.
    """

    _template: Operator
    _law: Function
    _coefficients: dict[str, Any]
    _sd_delta: Array
    _sd_nu: Array
    _sd_v_norm: Array | None

    def __init__(
        self,
        space: Space,
        law: ViscosityLaw,
        beta: Any = 0,
        theta: Any = 0,
        frechet_beta: Any = 0,
        frechet_material: Any = 0,
        sd_delta: ArrayLike = 0,
        sd_nu: ArrayLike = 0,
        sd_v_norm: ArrayLike | None = None,
        *,
        quadrature: Quadrature = "gauss",
        backend: Backend = "auto",
    ):
        self._law = Function(checked_law(law))
        self._template = Operator(space, _point, quadrature, backend=backend)
        need_velocity_space(space, "Burgers")
        self._coefficients = {
            "beta": scalar_coefficient(beta, "beta"),
            "theta": scalar_coefficient(theta, "theta"),
            "frechet_beta": scalar_coefficient(frechet_beta, "frechet_beta"),
            "frechet_material": scalar_coefficient(frechet_material, "frechet_material"),
        }
        self._sd_delta, self._sd_nu = float_array(sd_delta), float_array(sd_nu)
        self._sd_v_norm = None if sd_v_norm is None else float_array(sd_v_norm)

    @property
    def space(self) -> Space:
        """That of both v and u."""
        return self._template._spaces[0]

    def _facts(self) -> Facts:
        streamline = {
            "sd_delta": self._sd_delta,
            "sd_nu": self._sd_nu,
            "sd_v_norm": self._sd_v_norm,
        }
        return {"space": self.space, "law": self._law, **self._coefficients, **streamline}

    def at(self, v: ArrayLike) -> Operator:
        """A(v) as a linear operator, to `solve` with or to apply many times."""
        field = Field(self.space, self.space._checked(v, "v"))
        delta = PerRow(_streamline_weights(self, field.array))
        coefficients = on_cells(self._coefficients, self.space.mesh, self._template._geometry)
        params = self._law, coefficients, field, delta
        return eqx.tree_at(lambda op: op._point, self._template, Function(_Frozen(params)))

    def apply(self, v: ArrayLike, u: ArrayLike) -> Array:
        """A(v)u, without a matrix."""
        return self.at(v)(u)

    def defect(self, v: ArrayLike, u: ArrayLike) -> Array:
        """The viscous, `beta` and `theta` terms of A(v)u."""
        field = Field(self.space, self.space._checked(v, "v"))
        return self._template(u, (self._law, self._coefficients, field, None))

    def matrix(
        self, v: ArrayLike, *, alpha: ArrayLike = 1, into: BlockCSR | None = None
    ) -> BlockCSR:
        """`alpha` A(v), plus the matrix `into` if one is given."""
        return self.at(v).matrix(v, alpha=alpha, into=into)


@jax.jit
def _streamline_weights(burgers: Burgers, v: Array) -> Array:
    space, v = burgers.space, v.astype(working_dtype(v.dtype))
    middle, eps = space.mesh._geometry(gauss(1)), jnp.finfo(v.dtype).eps
    centre = interpolate(space.gather(v), space.degree, middle.points)[..., 0]
    largest = (v**2).sum(1).max() if burgers._sd_v_norm is None else burgers._sd_v_norm**2
    moving = ((centre**2).sum(1) > eps) & (largest > eps)
    centre = jnp.where(moving[:, None], centre, 1)  # keeps derivatives finite at rest
    speed = jnp.linalg.norm(centre, axis=1)
    h = 2 * speed / jnp.linalg.norm((middle.inverse[..., 0] * centre[:, None]).sum(2), axis=1)
    damping = 2 * speed * h / (burgers._sd_nu + speed * h)
    return moving * burgers._sd_delta * h / jnp.sqrt(jnp.maximum(largest, eps)) * damping

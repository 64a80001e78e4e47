"""The coefficients that are found in a trace, against linearisations written by hand."""

import jax
import jax.numpy as jnp
import pytest
from support import assert_close, curved, random_field

import jaxfem as jf
from jaxfem._operators.picard import Nonlinearity, damped

SPACE = jf.Space(curved((2, 2)), 2, components=2)
LAW = jf.Carreau(1.0, 0.1, 2.0, 0.5)
EYE = jnp.eye(2)


def thinning(u, grad, old):
    viscosity = LAW.viscosity(jnp.sum((old.grad + old.grad.T) ** 2) / 2)
    return 3 * grad @ old.value, viscosity * (grad + grad.T)


def padded(u, grad, old):
    full = jnp.zeros((3, 3)).at[:2, :2].set(grad) + jnp.pad(grad.T, (0, 1))
    return u**3, (jnp.exp(old.value[0]) * (full - jnp.trace(full) * jnp.eye(3) / 3))[:2, :2]


def soap_film(u, grad, old):
    return u * (1 - u), grad / jnp.sqrt(1 + jnp.sum(old.grad * old.grad))


def green_strain(u, grad, old):
    return 0, (EYE + grad) @ ((EYE + grad).T @ (EYE + grad) - EYE)


def drift(u, grad, old):
    return 0, u[0] * (grad + EYE) + jnp.outer(u, u) + grad @ grad


def linear(u, grad, old):
    return grad @ jnp.ones(2) - 1 + u / 2, jnp.einsum("ij,jk->ik", EYE + 1, grad) - EYE


@pytest.mark.parametrize(
    ("point", "has_coefficients", "is_quasilinear", "is_convected"),
    [
        (thinning, True, True, True),
        (padded, True, False, False),
        (soap_film, True, False, False),
        (green_strain, False, False, False),
        (drift, False, False, True),
        (linear, False, True, True),
    ],
)
def test_only_factors_of_gradients_are_lagged(
    point, has_coefficients, is_quasilinear, is_convected
):
    own = lambda u, grad, x, _: point(u, grad, type("Old", (), {"value": u, "grad": grad}))
    form = jf.Operator(SPACE, own)._bind().snapshot(EYE.dtype)
    expected = has_coefficients, is_quasilinear, (is_convected,), (False,)
    assert Nonlinearity.of(form, EYE.dtype) == expected

    @jax.jit
    def products(u, du):
        lagged = jf.Operator(SPACE, lambda u, grad, x, old: point(u, grad, old))
        value, picard = jax.jvp(lambda v: lagged(v, jf.Field(SPACE, u)), (u,), (du,))
        newton = jax.jvp(form, ((u,),), ((du,),))[1][0]
        blend = jax.jvp(damped(form, jnp.array(0.25)), ((u,),), ((du,),))
        return blend, (value, 0.25 * picard + 0.75 * newton)

    assert_close(*products(random_field(SPACE) / 9, random_field(SPACE, 1)), 1e-13)

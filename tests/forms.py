"""Operators that the tests of every cell kernel share."""

import jax
import jax.numpy as jnp
from support import curved, random_field

import jaxfem as jf
from jaxfem._flow.equations import Fluid, navier_stokes
from jaxfem._flow.traced_law import TracedLaw

LAW = jf.Carreau(1.0, 0.1, 2.0, 0.5)


def flow_operator(dim, degree, quadrature, backend, cells=(5, 3, 2)):
    mesh = curved(cells[:dim])
    spaces = {"v": jf.Space(mesh, degree, dim), "p": jf.Space(mesh, degree - 1, discontinuous=True)}
    return jf.Operator(spaces, navier_stokes, quadrature, backend=backend)


def with_derivatives(op, dtype=float):
    u, v = random_field(op.space, 0, dtype), random_field(op.space, 5, dtype)
    fluid = Fluid(TracedLaw.of(LAW, dtype), jnp.asarray(1.5, dtype), None, {})
    return jax.jvp(op, (u, fluid), (v, fluid)), jax.vjp(op, u, fluid)[1](v)


def nonlinear(u, grad_u, x, _):
    return jnp.sin(u) * x[0] + grad_u.sum(-1), (1 + jnp.sum(u**2)) * grad_u

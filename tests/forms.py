"""Operators that the tests of every cell kernel share."""

import jax
import jax.numpy as jnp
import numpy as np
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


def interior_penalty(space, source=lambda x: 0.0, given=lambda x: 0.0, names=None, **options):
    """−∇·(k ∇u) = source by the symmetric interior penalty method, with k as `params`.

    On the boundaries `names`, by default all, u is `given` by Nitsche's method.
    """
    factor = 2 * (space.degree + 1) ** 2

    def between(u, grad_u, face, k):
        k, jump = k * jnp.ones(2), u[0] - u[1]
        flow = factor * k.max() * jump / face.size - k @ grad_u @ face.normal / 2
        return jnp.array([flow, -flow]), -jump * jnp.outer(k, face.normal) / 2

    def outside(u, grad_u, face, k):
        jump = u - given(face.x)
        flow = 2 * factor * jump / face.size - grad_u @ face.normal
        return k * flow, -k * jump * face.normal

    names = space.mesh.boundary_names if names is None else names
    faces = dict.fromkeys(names, outside) | {"interior": between}
    return jf.Operator(
        space, lambda u, grad_u, x, k: (-source(x), k * grad_u), faces=faces, **options
    )


def l_shape():
    """(−1, 1)² less one quadrant, in three cells, with the boundary "wall"."""
    points = [[x, y] for y in (-1, 0, 1) for x in (-1, 0, 1)][:8]
    mesh = jf.mesh_from_arrays(np.array(points, float), [[0, 1, 4, 3], [1, 2, 5, 4], [3, 4, 7, 6]])
    return mesh.name_boundary("wall", lambda x: True)

"""Wherever a user's function gets a position, a coordinate that it lacks is an error."""

import jax
import jax.numpy as jnp
import pytest

import jaxfem as jf
from jaxfem import transport

MESH = jf.box((2, 2))
SPACE = jf.Space(MESH, 1)
U = jnp.zeros(SPACE.shape)
WALLS = dict.fromkeys(MESH.boundary_names, jf.NoSlip())
GRID = transport.Grid((4, 4), 1.0)


def depth(x):
    return x[2]


def vector(x):
    return jnp.array([x[0], x[2]])


def diffusion(u, grad_u, x, _):
    return 0, grad_u


def flow(conditions, **options):
    return jax.eval_shape(jf.Flow(MESH, WALLS | conditions, **options).solve, jf.Newtonian(1))


USES = {
    "transform": lambda: MESH.transform(vector),
    "jitted transform": lambda: MESH.transform(jax.jit(vector)),
    "refine": lambda: MESH.refine(lambda x: x[2] > 0),
    "name_boundary": lambda: MESH.name_boundary("a", lambda x: x[0] > 0 and x[2] > 0),
    "interpolate": lambda: SPACE.interpolate(depth),
    "from the end": lambda: SPACE.interpolate(lambda x: x[..., -3]),
    "integrate": lambda: SPACE.integrate(lambda u, grad_u, x: x[2], U),
    "coefficient": lambda: jf.Helmholtz(SPACE, depth)(U),
    "point function": lambda: jf.Operator(SPACE, lambda u, grad_u, x, _: (x[2], 0))(U),
    "gradient": lambda: jf.Operator(SPACE, lambda u, grad_u, x, _: (grad_u[2], 0))(U),
    "boundary term": lambda: jf.Operator(
        SPACE, diffusion, boundary={"xmin": lambda u, x, normal, _: x[2]}
    )(U),
    "dirichlet": lambda: jf.solve(jf.Operator(SPACE, diffusion), None, {"xmin": depth}),
    "velocity": lambda: flow({"ymax": jf.Velocity(vector)}),
    "pressure": lambda: flow({"xmax": jf.Pressure(depth)}),
    "body force": lambda: flow({}, body_force=vector),
    "transport": lambda: GRID.sample(depth),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_third_coordinate_in_2d_is_refused(use):
    with pytest.raises(IndexError, match=r"In 2D a position has only x\[0\], x\[1\]\."):
        use()
    assert jnp.arange(2)[2] == 1  # elsewhere JAX stays as it is


def test_a_second_coordinate_in_1d_is_refused():
    with pytest.raises(IndexError, match=r"In 1D a position has only x\[0\]\."):
        jf.box(2).transform(lambda x: x + x[1])

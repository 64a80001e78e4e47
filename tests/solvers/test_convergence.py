import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import DATA, curved, everywhere, l2_error, scrambled, with_hanging_nodes

import jaxfem as jf


def exact(x):
    return jnp.sin(3 * x[0] + 2 * x[-1]) * jnp.exp(x[1] / 2)


def point(u, grad_u, x, _):
    return jnp.trace(jax.hessian(exact)(x)), grad_u


def error(mesh, degree):
    space = jf.Space(mesh, degree)
    op = jf.Operator(space, point)
    return l2_error(space, jf.solve(op, None, everywhere(mesh, exact), 1e-13).value, exact)


slow = lambda *values: pytest.param(*values, marks=pytest.mark.slow)
MESHES = {
    "curved": lambda: curved((4, 4), 3),
    "unstructured": lambda: jf.read_mesh(DATA / "dfg_quad9.msh"),
    "refined": lambda: with_hanging_nodes(curved((4, 4))),
    "distorted and refined 3D": lambda: with_hanging_nodes(scrambled((3, 3, 3), jitter=0.2), 1),
}


@pytest.mark.parametrize(
    ("name", "degree"),
    [
        ("curved", 3),
        slow("refined", 2),
        slow("unstructured", 2),
        slow("distorted and refined 3D", 2),
    ],
)
@pytest.mark.unoptimised
def test_the_l2_order_is_the_degree_plus_one(name, degree):
    mesh = MESHES[name]()
    assert np.log2(error(mesh, degree) / error(mesh.refine(), degree)) == pytest.approx(
        degree + 1, abs=0.2
    )


@pytest.mark.slow
@pytest.mark.unoptimised
def test_the_error_falls_exponentially_with_the_degree():
    errors = np.array([error(curved((2, 2)), degree) for degree in (3, 6, 9, 12)])
    assert (errors[1:] < errors[:-1] / 300).all()
    assert error(curved((1, 1)), 15) < 1e-9

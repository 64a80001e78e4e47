"""Error estimates against true errors."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from forms import interior_penalty, l_shape
from numpy.testing import assert_allclose
from support import curved, everywhere, with_hanging_nodes

import jaxfem as jf

slow = lambda test: pytest.mark.slow(pytest.mark.unoptimised(test))

L_SHAPE_INTEGRAL = 0.2140758036140825  # of the solution of −Δu = 1
poisson = lambda u, grad_u, x, _: (-1.0, grad_u)
integral = lambda space, u: space.integrate(lambda u, *_: u, u)


@slow
@pytest.mark.parametrize("degree", [1, 4])
def test_the_l_shape_has_its_error_at_the_corner(degree):
    mesh = l_shape().refine().refine()
    found = jf.estimate_error(
        jf.Operator(jf.Space(mesh, degree), poisson), integral, None, {"wall": 0}
    )
    assert 0.6 < found.error / (L_SHAPE_INTEGRAL - found.value) < 1
    assert_allclose(found.by_cell.sum(), found.error)
    at_corner = abs(mesh.centres()).max(1) < 0.2
    assert (found.marked(1e-3) <= at_corner).all()
    assert degree == 1 or found.by_cell[at_corner].sum() > 0.4 * found.error
    assert mesh.refine(found.marked(1e-3)).num_cells in (51, 54, 57)


@slow
def test_a_nonlinear_problem_with_inexact_boundary_values_under_jit():
    mesh, exact = with_hanging_nodes(curved((4, 4)), 1), lambda x: jnp.exp(x[0]) * jnp.sin(3 * x[1])
    flux = lambda x: (1 + exact(x) ** 2) * jax.grad(exact)(x)
    point = lambda u, grad_u, x, s: (s * jnp.trace(jax.jacfwd(flux)(x)), (1 + u**2) * grad_u)
    op, goal = (
        jf.Operator(jf.Space(mesh, 1), point),
        lambda space, u: space.integrate(lambda u, *_: u**3, u),
    )
    found = jax.jit(lambda s: jf.estimate_error(op, goal, s, everywhere(mesh, exact), degree=3))(
        1.0
    )
    fine = jf.Space(mesh, 8)
    assert_allclose(found.value + found.error, goal(fine, fine.interpolate(exact)), 1e-4)
    assert abs(found.by_cell).sum() < 2 * abs(found.error)


@slow
def test_terms_on_faces():
    space = jf.Space(l_shape().refine().refine(), 2, discontinuous=True)
    found = jf.estimate_error(interior_penalty(space, lambda x: 1.0, names=["wall"]), integral, 1.0)
    assert 0.5 < found.error / (L_SHAPE_INTEGRAL - found.value) < 2
    assert (found.marked(1e-3) <= (abs(space.mesh.centres()).max(1) < 0.2)).all()


@pytest.mark.parametrize("discontinuous", [False, True])
def test_a_field_on_another_mesh_or_of_another_degree_serves_as_a_start(discontinuous):
    from jaxfem._operators import moved

    mesh, f = jf.box((2, 2)), lambda x: jnp.array([x[0] * x[1], x[0] ** 2])
    spaces = [
        jf.Space(m, k, 2, discontinuous)
        for m, k in ((mesh, 3), (mesh, 2), (mesh, 4), (with_hanging_nodes(mesh, 1), 2))
    ]
    for space in spaces[1:]:
        found = moved(jf.Field(spaces[0], spaces[0].interpolate(f)), space, "initial")
        assert_allclose(found, space.interpolate(f), atol=1e-13)


def test_mistakes():
    space = jf.Space(jf.box(2), 2)
    op = jf.Operator(space, poisson)
    with pytest.raises(ValueError, match="A PerPoint has no values"):
        jf.estimate_error(op, integral, jf.PerPoint(np.ones((2, 3))))
    with pytest.raises(ValueError, match="above the solution's 2"):
        jf.estimate_error(op, integral, degree=2)
    with pytest.raises(TypeError, match="The order is"):
        jf.estimate_error(op, None, integral)
    with pytest.raises(ValueError, match="one boolean for each of the 2 cells"):
        space.mesh.refine(np.array([0, 1]))

"""Eigenvalues against closed forms, published values and dense matrices."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy
from forms import interior_penalty, l_shape
from numpy.testing import assert_allclose
from support import dense_jacobian, everywhere

import jaxfem as jf

slow = lambda test: pytest.mark.slow(pytest.mark.unoptimised(test))


def test_a_free_square_has_a_zero_and_repeated_values_with_orthonormal_vectors():
    space = jf.Space(jf.box((2, 2)), 6)
    found = jf.eigenpairs(jf.Helmholtz(space), 6, mass=4)
    assert found.values.dtype == found.vectors.dtype == float
    assert_allclose(found.values, np.pi**2 / 4 * np.array([0, 1, 1, 2, 4, 4]), 1e-6, 1e-9)
    weighted = jax.vmap(jf.Helmholtz(space, 0, 4))(found.vectors)
    assert_allclose(found.vectors @ weighted.T, np.eye(6), atol=1e-8)
    assert_allclose(
        jax.vmap(jf.Helmholtz(space))(found.vectors), found.values[:, None] * weighted, atol=1e-8
    )


@slow
@pytest.mark.parametrize("preconditioner", ["direct", "multigrid"])
def test_the_l_shape(preconditioner):
    mesh = l_shape().refine()
    for depth in range(7):
        mesh = mesh.refine(lambda x, depth=depth: abs(x).max() < 0.3 / 2**depth)
    op = jf.Helmholtz(jf.Space(mesh, 5))
    found = jf.eigenpairs(op, 4, None, {"wall": 0}, preconditioner=preconditioner)
    assert_allclose(found.values, [9.6397238440219, 15.197252, 2 * np.pi**2, 29.521481], 2e-5)


def elastic(u, grad_u, x, modulus):
    return 0, modulus * (grad_u + grad_u.T) / 2  # Poisson's ratio is 0


@slow
def test_a_steel_beam_and_the_derivatives_by_its_length_modulus_and_density():
    mesh, thickness = jf.box((20, 1), upper=(1, 0.002)), 0.002

    def squared_frequencies(p):
        space = jf.Space(mesh.transform(lambda x: x.at[0].multiply(p[0])), 4, 2)
        return jf.eigenpairs(jf.Operator(space, elastic), 3, p[1], {"xmin": 0}, p[2]).values

    p = np.array([[1.0, 2.1e11, 7850], [0.8, 7e10, 2700]])
    values, slopes = jax.jit(
        jax.vmap(
            lambda p: jax.jacfwd(lambda p: 2 * (squared_frequencies(p),), has_aux=True)(p)[::-1]
        )
    )(p)
    roots = np.array([1.875104069, 4.694091133, 7.854757438])
    expected = np.outer(p[:, 1] * thickness**2 / (12 * p[:, 2] * p[:, 0] ** 4), roots**4)
    assert_allclose(values, expected, 5e-4)
    powers = slopes * p[:, None] / values[..., None]
    assert_allclose(powers, np.broadcast_to([-4, 1, -1], powers.shape), 1e-3)


@slow
def test_a_free_body_from_gmsh_has_three_rigid_modes():
    mesh = jf.read_mesh(Path(__file__).parents[1] / "data" / "dfg_quad9.msh")
    values = jf.eigenpairs(jf.Operator(jf.Space(mesh, 2, 2), elastic), 4, 2e11, mass=7850).values
    assert_allclose(values[:3] / values[3], 0, atol=1e-7)
    # A free beam, which shear and the hole soften.
    assert 0.6 < values[3] / (4.730041**4 * 2e11 * 0.41**2 / (12 * 7850 * 2.2**4)) < 1


def spiral(u, grad_u, x, c):
    """Two species that turn into each other, of which one is slower."""
    return c * jnp.array([u[1] + x[0] * u[0] ** 2, -u[0]]), jnp.array([[1], [0.9]]) * grad_u


@slow
@pytest.mark.parametrize("near", [0j, 30 + 20j])
def test_complex_values_and_their_derivative_by_parameter_and_state(near):
    space = jf.Space(jf.box(4), 3, 2)
    op, state = jf.Operator(space, spiral), space.interpolate(lambda x: jnp.array([x[0], 1.0]))
    mass = dense_jacobian(jf.Helmholtz(space, 0, 1, "gauss"), state)

    def dense(c):
        values = scipy.linalg.eigvals(dense_jacobian(op, c / 50 * state, c), mass)
        return values[np.argsort(abs(values - near) - 1e-9 * values.imag)][:3]

    def part(c):
        found = jf.eigenpairs(op, 3, c, at=c / 50 * state, near=near)
        return (found.values * np.array([1, 2j, 3 - 1j])).sum().real, found

    slope, found = jax.grad(part, has_aux=True)(20.0)
    assert_allclose(found.values, dense(20.0), 1e-9)
    change = (dense(20.001) - dense(19.999)) / 0.002
    assert_allclose(slope, (change * np.array([1, 2j, 3 - 1j])).sum().real, 1e-6)
    vector = found.vectors[0].ravel()
    assert_allclose(
        dense_jacobian(op, 0.4 * state, 20.0) @ vector, found.values[0] * mass @ vector, atol=1e-7
    )


@slow
def test_what_is_not_found_or_not_real_raises_and_missing_derivatives_are_nan():
    space = jf.Space(jf.box(2), 2, 2)
    op = jf.Operator(space, spiral)
    with pytest.raises(RuntimeError, match="complex `near`"):
        jf.eigenpairs(op, 2, 20.0)
    with pytest.raises(RuntimeError, match="were not found"):
        jf.eigenpairs(op, 2, np.nan)
    line = jf.Space(jf.box(1), 3)
    lowest = lambda c: jf.eigenpairs(
        jf.Helmholtz(line, c), 2, None, {"xmin": 0, "xmax": 0}, throw=False
    )
    assert_allclose(lowest(1.0).values, [10, 42])
    assert_allclose(jax.grad(lambda c: lowest(c).values[0])(2.0), 10)
    assert np.isnan(jax.hessian(lambda c: lowest(c).values[0])(2.0))
    assert np.isnan(jax.grad(lambda c: lowest(c).vectors[0, 1])(2.0))


@slow
def test_a_constraint_has_no_mass_and_faces_count():
    mesh = jf.box((4, 4))
    spaces = {"v": jf.Space(mesh, 5, 2), "p": jf.Space(mesh, 4, discontinuous=True)}
    stokes = lambda u, g, x, _: ({"p": -jnp.trace(g["v"])}, {"v": g["v"] - u["p"] * jnp.eye(2)})
    found = jf.eigenpairs(
        jf.Operator(spaces, stokes), 1, None, everywhere(mesh, {"v": 0}), {"v": 1}
    )
    assert_allclose(found.values, [52.344691168], 2e-5)  # the buckling load of a clamped plate
    assert found.vectors["p"].shape == (1, *spaces["p"].shape)
    values = jf.eigenpairs(interior_penalty(spaces["p"]), 3, 1.0, near=75).values
    assert_allclose(values, np.pi**2 * np.array([8, 10, 10]), 1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"count": 0}, "count must be an integer from 1 to the 3 unknowns"),
        ({"count": 4}, "count must be"),
        ({"near": [0, 1]}, "near must be one finite number"),
        ({"mass": 0}, "Without a mass"),
        ({"near": 1j, "preconditioner": "multigrid"}, "no imaginary part"),
    ],
)
def test_mistakes(change, message):
    with pytest.raises(ValueError, match=message):
        jf.eigenpairs(**{"op": jf.Helmholtz(jf.Space(jf.box(2), 1)), "count": 1} | change)

"""Strongly nonlinear problems converge from zero, with no help from their author."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq
from support import everywhere

import jaxfem as jf

pytestmark = [pytest.mark.slow, pytest.mark.unoptimised]

LINE = jf.Space(jf.box(40).transform(lambda x: x**3), 4)


def test_a_conductivity_that_grows_or_falls_exponentially():
    op = jf.Operator(LINE, lambda u, grad_u, x, c: (-c[1], jnp.exp(c[0] * u) * grad_u))
    for rate, source in (1.0, 1e3), (10.0, 1e2), (-1.0, 1.9):
        u = jf.solve(op, (rate, source), {"xmin": 0.0}).value
        assert u.max() == pytest.approx(np.log1p(rate * source / 2) / rate, 1e-3)


def test_the_p_laplacian_for_small_and_large_powers():
    point = lambda u, grad_u, x, p: (-1.0, (1e-8 + grad_u @ grad_u) ** (p / 2 - 1) * grad_u)
    op = jf.Operator(jf.Space(jf.box(32), 2), point)
    for p in 1.2, 1.5, 3.0, 6.0:
        assert jf.solve(op, p, {"xmin": 0.0}).value.max() == pytest.approx(1 - 1 / p, 2e-3)


def test_a_block_is_squeezed_by_more_than_a_cell():
    """With its boundary values alone, the first guess would turn cells inside out."""

    def energy(grad_u):
        log_area = jnp.log(jnp.linalg.det(deformation := jnp.eye(2) + grad_u))
        return jnp.sum(deformation**2) / 2 - log_area + log_area**2

    space = jf.Space(jf.box((8, 2)), 2, 2)
    op = jf.Operator(space, lambda u, grad_u, x, _: (0, jax.grad(energy)(grad_u)))
    plates = {"xmin": jf.Normal(0.0), "ymin": jf.Normal(0.0), "xmax": jf.Normal(-0.3)}
    stress = lambda along, across: along + (2 * np.log(along * across) - 1) / along
    across = brentq(lambda a: stress(a, 0.7), 1, 2)
    assert jf.solve(op, None, plates).reaction("xmax")[0] == pytest.approx(
        stress(0.7, across), 1e-8
    )


def test_a_problem_beyond_its_fold_says_so_and_fails_alone():
    mesh = jf.box(8)
    bratu = jf.Operator(jf.Space(mesh, 3), lambda u, grad_u, x, c: (-c * jnp.exp(u), grad_u))
    peak = lambda c, throw: jf.solve(bratu, c, everywhere(mesh, 0.0), throw=throw).value.max()
    below, beyond = jax.vmap(lambda c: peak(c, False))(jnp.array([3.5, 3.6]))
    theta = brentq(lambda t: t - np.sqrt(7) * np.cosh(t / 4), 0, 4.79)
    assert below == pytest.approx(2 * np.log(np.cosh(theta / 4)), 1e-4) and np.isnan(beyond)
    with pytest.raises(RuntimeError, match=r"The solve failed.*\[at 25% of the load\]"):
        peak(3.6, True)


def test_a_free_level_is_found_though_the_equations_overflow_far_away():
    space = jf.Space(jf.box(8), 3)
    op = jf.Operator(space, lambda u, grad_u, x, _: (x[0] - 0.5, jnp.exp(u) * grad_u))
    u = jf.solve(op, initial=1.0).value
    assert abs(space.integrate(lambda u, *_: u, u)) < 1e-12
    assert np.ptp(np.exp(u)) == pytest.approx(1 / 12, 1e-6)


def test_a_small_outlet_fixes_the_pressure():
    mesh = jf.box((2, 3)).transform(lambda x: x.at[1].power(9))
    mesh = mesh.name_boundary("walls", lambda x: (x[0] < 0.9) | (x[1] > 1e-4) | (x[1] == 0))
    spaces = jf.Space(mesh, 2, 2), jf.Space(mesh, 1, discontinuous=True)
    point = lambda u, g, x, _: ((0, -jnp.trace(g[0])), (g[0] - u[1] * jnp.eye(2), 0))
    op = jf.Operator(spaces, point, boundary={"xmax": lambda u, x, n, _: (7 * n, 0)})
    pressure = jf.solve(op, None, {"walls": (0.0, None)}).value[1]
    np.testing.assert_allclose(spaces[1].gather(pressure)[:, 0], 7, 1e-6)

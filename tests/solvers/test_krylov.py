import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close

from jaxfem._solvers.krylov import krylov

SIZE = 80


def system(seed, symmetric):
    random = np.random.default_rng(seed)
    noise = random.normal(size=(SIZE, SIZE)) / SIZE**0.5
    return np.eye(SIZE) + (noise @ noise.T if symmetric else 0.7 * noise), random.normal(size=SIZE)


def run(method, matrix, b, rtol=1e-12):
    return krylov(method, lambda v: matrix @ v, lambda r: r / jnp.diag(matrix), b, rtol)


run = jax.jit(run, static_argnums=0)


@pytest.mark.parametrize("method", ["fgmres", "cg"])
@given(st.integers(0, 1000), st.sampled_from([1e-250, 1, 1e250]))
def test_solutions_match_a_dense_solve_at_any_scale(method, seed, scale):
    matrix, b = system(seed, symmetric=method == "cg")
    outcome = run(method, matrix, scale * b)
    assert outcome.residual <= 1e-12
    assert_close(outcome.x, scale * np.linalg.solve(matrix, b), 1e-10)


@pytest.mark.parametrize("method", ["fgmres", "cg"])
def test_zero_and_nan_end_at_once(method):
    matrix, b = system(0, symmetric=True)
    zero, nan = run(method, matrix, 0 * b), run(method, matrix, np.nan * b)
    assert (zero.iterations, nan.iterations, zero.residual) == (0, 0, 0)
    assert not zero.x.any() and np.isnan(nan.residual)


def test_the_reported_residual_is_the_true_one():
    matrix, b = system(0, symmetric=False)
    matrix[-1] = matrix[0]
    outcome = run("fgmres", matrix, b)
    assert outcome.residual > 1e-3 and not outcome.settled
    assert outcome.residual == pytest.approx(
        np.linalg.norm(b - matrix @ outcome.x) / np.linalg.norm(b)
    )

"""The factors of a sum of element matrices, against dense solves."""

import gc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from support import assert_close

import jaxfem as jf
from jaxfem._operators.elements import assemble_on_host
from jaxfem._solvers.sparse_lu import Factors, Pattern, factorise


def chain(cells, inside):
    """Neighbours share two unknowns."""
    unknowns = np.arange(cells)[:, None] * (inside + 2) + np.arange(inside + 4)
    return Pattern(unknowns, unknowns.max() + 1)


def assert_solves(pattern, blocks, fixed, rtol):
    free = np.eye(pattern.size) - fixed
    matrix = free @ assemble_on_host(blocks, pattern.unknowns, pattern.size) @ free + fixed
    b = free @ np.sin(np.arange(pattern.size))
    factors = factorise(pattern, blocks, sparse.csr_array(fixed))
    assert_close(factors.solve(b), np.linalg.solve(matrix, b), rtol)
    assert_close(factors.solve(b, transpose=True), np.linalg.solve(matrix.T, b), rtol)
    return factors


@given(st.integers(2, 5), st.integers(0, 3), st.sampled_from([1e-12, 1, 1e12]), st.integers(0, 99))
def test_interiors_are_eliminated_beside_a_slanted_constraint(cells, inside, unit, seed):
    pattern, random = chain(cells, inside), np.random.default_rng(seed)
    blocks = unit * (random.normal(size=(cells, inside + 4, inside + 4)) + 9 * np.eye(inside + 4))
    factors = factorise(pattern, blocks, sparse.csr_array((pattern.size,) * 2))
    assert factors.inner.shape == (cells, inside)
    normal = np.r_[0.6, 0.8, np.zeros(pattern.size - 2)]
    assert_solves(pattern, blocks / unit, np.outer(normal, normal), 1e-11)
    x = random.normal(size=pattern.size)
    b = assemble_on_host(blocks, pattern.unknowns, pattern.size) @ x
    assert_close(factors.solve(b), x, 1e-11)


def test_a_constraint_inside_a_cell_is_kept():
    pattern = chain(3, 2)
    blocks = np.random.default_rng(0).normal(size=(3, 6, 6)) + 9 * np.eye(6)
    fixed = np.diag(np.arange(pattern.size) == 7).astype(float)
    assert assert_solves(pattern, blocks, fixed, 1e-11).inner.shape == (3, 1)


def test_a_singular_interior_is_left_to_pivoting():
    pattern = chain(3, 2)
    blocks = np.random.default_rng(0).normal(size=(3, 6, 6))
    blocks[:, 2:4, 2:4] = 1
    assert not assert_solves(pattern, blocks, np.zeros((pattern.size,) * 2), 1e-9).inner.size


@pytest.mark.parametrize("entry", [0, np.nan])
def test_no_factors(entry):
    pattern = chain(2, 1)
    with np.errstate(all="ignore"):
        assert not factorise(pattern, np.full((2, 5, 5), entry, float), sparse.csr_array((8, 8)))


def test_cells_that_share_nothing():
    pattern = Pattern(np.arange(6).reshape(2, 3), 6)
    blocks = np.random.default_rng(0).normal(size=(2, 3, 3)) + 9 * np.eye(3)
    assert assert_solves(pattern, blocks, np.zeros((6, 6)), 1e-11).inner.size


def test_only_the_latest_factors_are_kept():
    op = jf.Operator(jf.Space(jf.box(4), 2), lambda u, du, x, k: (-1.0, k * du))
    for k in 1.0, 2.0, 3.0:
        assert jf.solve(op, k, {"xmin": 0}).value.max() == pytest.approx(0.5 / k)
    gc.collect()
    assert sum(type(each) is Factors for each in gc.get_objects()) == 1

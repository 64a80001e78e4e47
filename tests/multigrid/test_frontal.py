"""The factors of a sum of element matrices, against dense solves."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from support import assert_close

import jaxfem as jf
from jaxfem._hardware import hardware
from jaxfem._multigrid.budget import Budget
from jaxfem._multigrid.direct import direct_schedule
from jaxfem._multigrid.dissection import Dissection, leaves
from jaxfem._multigrid.frontal import Frontal
from jaxfem._multigrid.schedule import FrontSchedule
from jaxfem._operators.elements import assemble_on_host


def random_elements(count, seed=0):
    """Elements of 6 unknowns in a random order, which share some with those nearby, or none."""
    random = np.random.default_rng(seed)
    starts = np.cumsum(random.choice([2, 3, 4, 6], count))
    unknowns = random.permutation(starts[:, None] - starts[0] + np.arange(6))
    return unknowns, int(unknowns.max()) + 1


def schedule_of(unknowns, size, min_saving):
    rows = np.arange(len(unknowns)).repeat(unknowns.shape[1])
    incidence = sparse.csr_array((np.ones(unknowns.size), (rows, unknowns.ravel())))
    return FrontSchedule.of(
        Dissection.of(unknowns, size, leaves(incidence @ incidence.T)), min_saving
    )


@jax.jit
def solve_both_ways(frontal, elements, b):
    solve = lambda b: frontal.solve(factors, b)
    factors = frontal.factorise(elements, np.zeros(6, int))
    return solve(b), jax.linear_transpose(solve, b)(b)[0]


@pytest.fixture(scope="module")
def tables():
    unknowns, size = random_elements(150)
    frontal = Frontal.of(schedule_of(unknowns, size, hardware().front_batch_time / 100))
    assert len(frontal.levels) > 1
    return unknowns, size, frontal


@given(st.integers(0, 99), st.sampled_from([1e-150, 1, 1e150]), st.sampled_from([-9, 0, 9]))
def test_any_matrix_is_solved_in_any_unit(tables, seed, unit, diagonal):
    (unknowns, size, frontal), random = tables, np.random.default_rng(seed)
    elements = unit * (random.normal(size=(len(unknowns), 6, 6)) + diagonal * np.eye(6))
    matrix, b = assemble_on_host(elements, unknowns, size).toarray(), random.normal(size=size)
    expected = np.linalg.solve(matrix, b), np.linalg.solve(matrix.T, b)
    # Rows are exchanged only within a front, so without a strong diagonal some digits are lost.
    assert_close(solve_both_ways(frontal, elements, b), expected, 1e-12 if diagonal else 1e-6)


def test_float32_stays_float32(tables):
    unknowns, size, frontal = tables
    elements = np.random.default_rng(0).normal(size=(len(unknowns), 6, 6)) + 9 * np.eye(6)
    x, _ = solve_both_ways(frontal, jnp.float32(elements), jnp.ones(size, jnp.float32))
    assert x.dtype == np.float32
    assert_close(assemble_on_host(elements, unknowns, size) @ x, np.ones(size), 2e-5)


@settings(max_examples=10)
@given(st.integers(1, 300), st.integers(0, 99), st.sampled_from([0, 1e-4, 1]))
def test_each_unknown_is_a_pivot_once(count, seed, min_saving):
    unknowns, size = random_elements(count, seed)
    frontal = Frontal.of(schedule_of(unknowns, size, min_saving))
    batches = [batch for level in frontal.levels for batch in level]
    pivots = np.concatenate([batch.unknowns[:, : batch.pivots].ravel() for batch in batches])
    np.testing.assert_array_equal(np.sort(pivots[pivots < size]), np.arange(size))


def test_fronts_in_3d_have_little_padding(on_a_laptop):
    spaces = (jf.Space(jf.pipe(0.5, 2, 2), 2, 3),)
    schedule = direct_schedule(spaces, Budget.of(spaces))
    frontal, needed = Frontal.of(schedule), 0
    for batch in (batch for level in frontal.levels for batch in level):
        pivots, rest = (
            each.sum(1) for each in np.split(batch.unknowns < frontal.size, [batch.pivots], 1)
        )
        needed += (pivots * (pivots + 2 * rest)).sum()
    assert schedule.factor_entries < 1.6 * needed

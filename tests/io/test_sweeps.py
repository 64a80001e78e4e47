"""Sweeps and steps that share a table are never merged unasked."""

import itertools

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import jaxfem as jf


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "own.csv"


def save(path, rates):
    path.write_text("rate,eta\n" + "".join(f"{r},{1 + 1 / (1 + i)}\n" for i, r in enumerate(rates)))


def assert_sweeps(path, sweeps):
    with pytest.raises(ValueError, match=f"holds {len(sweeps)} curves. Choose one with curve="):
        jf.read_flow_curve(path)
    for index, sweep in enumerate(sweeps):
        assert jf.read_flow_curve(path, index).shear_rate.tolist() == sweep
    joined = jf.read_flow_curve(path, range(len(sweeps)))
    assert joined.shear_rate.tolist() == [*itertools.chain(*sweeps)]


@pytest.mark.parametrize(
    "sweeps",
    [
        [[1, 10], [1, 10]],
        [[1, 10, 100], [10, 1]],
        [[1, 10, 100], [100, 10, 1]],
        [[100, 10, 1], [10, 100]],
        [[1, 10, 100, 1000], [300, 30]],
        [[1, 1, 10, 10, 100, 100], [1, 1, 10, 10, 100, 100]],
        [[100, 100, 100], [0.1, 1, 10, 100]],
        [[1, 10], [100, 100, 100, 100], [10, 1]],
        [[1, 1, 1], [100, 100, 100], [1, 1, 1]],
    ],
    ids=str,
)
def test_the_rates_tell_sweeps_apart(path, sweeps):
    save(path, itertools.chain(*sweeps))
    assert_sweeps(path, sweeps)


@given(
    st.integers(3, 30),
    st.sampled_from([np.linspace, np.geomspace]),
    st.lists(st.sampled_from([1, -1]), min_size=2, max_size=3),
)
@example(count=11, spacing=np.linspace, directions=[1, -1])
@example(count=52, spacing=np.linspace, directions=[1, -1])
def test_sweeps_in_any_directions(path, count, spacing, directions):
    sweeps = [spacing(0.1, 100, count)[::direction].tolist() for direction in directions]
    save(path, itertools.chain(*sweeps))
    assert_sweeps(path, sweeps)


@given(st.integers(0, 2**32 - 1), st.sampled_from([1, 50]), st.integers(30, 200))
def test_noise_makes_no_sweeps(path, seed, start, count):
    rates = np.linspace(start, 50, count) * np.random.default_rng(seed).normal(1, 0.01, count)
    save(path, rates)
    assert jf.read_flow_curve(path).shear_rate.size == count


@pytest.mark.parametrize(
    "rates", [[1, 1, 1, 10, 10, 10, 100, 100, 100], [10, 1, 100, 3, 30, 0.1, 300]], ids=str
)
def test_repeated_and_shuffled_rates_are_one_curve(path, rates):
    save(path, rates)
    assert jf.read_flow_curve(path).shear_rate.tolist() == rates


def test_a_stress_ramp_may_start_with_erratic_rates(path):
    rates = [1e-4, 3e-4, 5e-4, 2e-4, 1e-3, 0.01, 0.1, 1, 10, 100]
    path.write_text("rate,stress\n" + "".join(f"{r},{10 + i}\n" for i, r in enumerate(rates)))
    assert jf.read_flow_curve(path).shear_rate.tolist() == rates


@pytest.mark.parametrize(
    ("title", "cells"),
    [
        ("Action Name", "Mix Mix Ramp RAMP"),
        ("Procedure step", "a a b b"),
        ("Step", "1 1 2 2"),
        ("Segment No.", "1 1 2 2"),
        ("", "1|1 1|2 2|1 2|2"),
        ("Step time (s)", "5 10 5 10"),
        ("Point No.", "1 2 1 2"),
    ],
)
def test_a_column_tells_steps_apart(path, title, cells):
    rows = (f"{cell};{rate};2\n" for rate, cell in enumerate(cells.split(), 1))
    path.write_text(f"{title};rate;eta\n" + "".join(rows))
    assert_sweeps(path, [[1, 2], [3, 4]])


def test_a_fault_in_another_step_does_no_harm(path):
    path.write_text("step,rate,eta\nA,1,2\nA,2,1\nB,0,-1\nB,1,overload\n")
    assert jf.read_flow_curve(path, "A").viscosity.tolist() == [2, 1]
    with pytest.raises(ValueError, match="curve= is empty"):
        jf.read_flow_curve(path, [])

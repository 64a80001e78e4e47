"""A function that reads a changed value from outside is never served by a stale program."""

import pickle
from statistics import fmean

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxfem as jf
from jaxfem._tracing import Function

SPEED = 1.0
call = jax.jit(lambda function: function(0.0))


def helper():
    return sum(SPEED for _ in range(1))


def through_a_helper(x):
    return x + (lambda: helper())()


def test_a_global_behind_other_functions(monkeypatch):
    for speed in 1.0, 2.0, 3:
        monkeypatch.setitem(globals(), "SPEED", speed)
        assert call(Function(through_a_helper)) == speed


def test_a_helper_that_is_defined_again(monkeypatch):
    assert call(Function(through_a_helper)) == 1
    monkeypatch.setitem(globals(), "helper", lambda: 5 * SPEED)
    assert call(Function(through_a_helper)) == 5


@pytest.mark.parametrize(
    ("hold", "read"),
    [
        (float, lambda held: held),
        (lambda v: np.array([0, v]), lambda held: held[1]),
        (jnp.asarray, lambda held: held),
        (lambda v: {"v": v}, lambda held: held["v"]),
        (jf.Newtonian, lambda held: held.eta),
    ],
)
def test_a_variable_of_a_loop_compiles_only_when_it_changes(hold, read):
    def f(x):
        traces.append(1)
        return read(held)

    traces = []
    for value in 1.0, 2.0, 2.0, 1.0:
        held = hold(value)
        assert call(Function(f)) == value
    assert len(traces) == 2


def test_what_cannot_be_compared_is_passed_over():
    def f(x):
        return f(x) if x is None else len((key, unsorted, words, later)) + traced

    key, unsorted, words = jax.random.key(0), {1: 0, "a": 0}, np.array(["a"])
    Function(f)

    @jax.grad
    def slope(value):
        nonlocal traced
        traced = value
        return Function(f)(0.0)

    later = traced = None
    assert slope(1.0) == 1


def test_a_condition_can_be_pickled():
    assert pickle.loads(pickle.dumps(jf.Pressure(fmean))).value([1.0, 2.0]) == 1.5


def test_a_boundary_value_follows_a_loop():
    op, wall = jf.Helmholtz(jf.Space(jf.box(2), 1)), lambda x: level * x[0]
    for each in 1.0, 2.0:
        level = each
        assert jf.solve(op, dirichlet={"xmin": wall, "xmax": wall}).value.max() == level

import pickle
import re
from html.parser import HTMLParser

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxfem as jf

X = np.linspace(1, 2, 20)
NOISE = np.random.default_rng(0).normal(0, 0.1, 20)
Y = 3 * X - 2 + NOISE
BEST, COVARIANCE = np.polyfit(X, Y, 1, cov=True)


def band(x):
    design = np.vander(x, 2)
    return np.sqrt(np.einsum("ij,jk,ik->i", design, COVARIANCE, design))


@pytest.fixture(scope="module")
def line():
    predict = lambda p: p["a"] * X + p["b"] + p["held"]
    return jf.fit(predict, {"a": 1, "b": 0, "held": 0}, Y, fixed="held")


@pytest.fixture(scope="module")
def product():
    predict = lambda p: p["a"] * p["b"] * X + p["offset"]
    return jf.fit(predict, {"a": 1, "b": 2, "offset": 0, "unused": 5}, Y)


def test_covariance_matches_linear_regression(line):
    assert (line.names, line.undetermined) == (("a", "b"), ())
    assert_allclose(line.covariance, COVARIANCE, 1e-6)
    r = -X.mean() / np.sqrt(np.mean(X**2))
    assert_allclose(line.correlation, [[1, r], [r, 1]])


def test_errors_propagate_to_any_pytree(line):
    x = np.array([0.0, 1.5, 9.0])
    value, error = line.propagate(
        lambda p: {"y": p["a"] * x + p["b"], "root": -p["b"] / p["a"], "held": p["held"]}
    )
    assert_allclose(value["y"], np.polyval(BEST, x), 1e-6)
    assert_allclose(error["y"], band(x), 1e-6)
    assert_allclose(error["root"], band([-BEST[1] / BEST[0]]) / BEST[0], 1e-5)
    assert error["held"] == 0


@settings(max_examples=5)
@given(st.integers(0, 999))
def test_covariance_in_any_units(seed):
    random = np.random.default_rng(seed)
    matrix, units = random.normal(size=(9, 3)), 10.0 ** random.integers(-8, 8, 3)
    result = jf.fit(lambda p: (matrix / units) @ p, units, random.normal(size=9), sigma=0.5)
    assert result.names == ("params[0]", "params[1]", "params[2]")
    expected = 0.25 * np.linalg.inv(matrix.T @ matrix) * np.outer(units, units)
    assert_allclose(result.covariance, expected, 1e-9)


def test_what_the_data_determine_has_a_finite_error_though_its_parameters_do_not(product):
    assert product.undetermined == ("a", "b", "unused")
    f = lambda p: [p["a"] * p["b"], p["a"] + p["b"], p["offset"] + 1e-9 * p["unused"]]
    assert_allclose(product.propagate(f)[1], [COVARIANCE[0, 0] ** 0.5, np.inf, np.inf], 1e-6)
    assert_allclose(np.diag(product.covariance), [np.inf, np.inf, COVARIANCE[1, 1], np.inf], 1e-6)
    assert np.isnan(product.correlation[2, [0, 1, 3]]).all()
    assert "The data do not determine a, b and unused" in str(product)


def test_a_signed_number_may_be_known_to_be_near_zero_and_a_magnitude_may_not():
    arguments = lambda p: p["c"] + 0 * X, {"c": 1}, NOISE - NOISE.mean() + 1e-3
    assert jf.fit(*arguments).undetermined == ()
    assert jf.fit(*arguments, bounds={"c": (0, None)}).undetermined == ("c",)


def test_signed_numbers_that_nearly_stand_in_for_each_other_are_not_determined():
    predict = lambda p: p["a"] * X + p["b"] * (X + 1e-5 * X**2)
    assert jf.fit(predict, {"a": 1, "b": 1}, 2 * X, 0.1).undetermined == ("a", "b")


def test_the_summary(line):
    assert str(line) == repr(line)
    assert str(line).isascii()
    assert "18 degrees of freedom" in str(line)
    value, error = re.search(r"^a +(\S+) +(\S+) +\S+ to \S+$", str(line), re.MULTILINE).groups()
    assert_allclose([float(value), float(error)], [BEST[0], COVARIANCE[0, 0] ** 0.5], 5e-3)
    assert re.search(r"^held +0 +fixed$", str(line), re.MULTILINE)
    assert "a with b (-0.980)" in str(line)
    assert "determine" not in str(line)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sigma": 0.01}, "times `sigma`, so the standard errors are too small"),
        ({"bounds": {"params": (None, 1)}}, "on upper bound"),
        ({"optimizer": optax.sgd(1e-9), "max_steps": 1, "throw": False}, "did NOT converge"),
    ],
)
def test_the_summary_says_what_is_amiss(options, words):
    assert words in str(jf.fit(lambda p: p * X, 0.5, 2 * X + NOISE, **options))


def test_a_large_array_takes_one_row():
    result = jf.fit(
        lambda p: p["w"].sum(1), {"w": np.ones((20, 3))}, Y, 0.1, optimizer=optax.sgd(1)
    )
    assert re.search(r"^w +60 numbers +60 not determined$", str(result), re.MULTILINE)
    assert "w[1, 1] and 55 more" in str(result)


def test_data_sets_of_different_sizes_and_noise_share_a_parameter():
    predict = lambda p: {"long": p["a"] * X + p["own"][0], "short": p["a"] * X[:5] + p["own"][1]}
    observed, sigma = {"long": Y, "short": Y[:5] + 1}, {"long": 0.1, "short": 0.4}
    result = jf.fit(predict, {"a": 1, "own": [0, 0]}, observed, sigma)
    short = np.arange(25) >= 20
    weights = np.where(short, 2.5, 10)
    design = np.c_[np.r_[X, X[:5]], ~short, short] * weights[:, None]
    data = np.r_[Y, Y[:5] + 1] * weights
    best = np.linalg.lstsq(design, data)[0]
    assert result.names == ("a", "own.0", "own.1")
    assert_allclose(jax.tree.leaves(result.params), best, 1e-5)
    assert_allclose(result.covariance, np.linalg.inv(design.T @ design))
    share = re.search(r"^short +5 +(\S+)$", str(result), re.MULTILINE)[1]
    assert_allclose(float(share), np.sum((design @ best - data)[short] ** 2), 1e-4)


def test_names_stay_text_in_a_notebook():
    name, texts, tags = "<b>R&amp;D</b> $x$", [], set()
    predict = lambda p: {name: p["a"] * X, "other": p["a"]}
    result = jf.fit(predict, {"a": 1, name: 1}, {name: Y, "other": 2})
    parser = HTMLParser()
    parser.handle_data, parser.handle_starttag = texts.append, lambda tag, _: tags.add(tag)
    parser.feed(result._repr_html_())
    assert tags == {"div", "p", "table", "tr", "th", "td"}
    assert texts.count(name) == 2
    assert any(f"do not determine {name}" in text for text in texts)


def test_a_result_is_a_pytree_and_can_be_saved(line):
    assert str(pickle.loads(pickle.dumps(line))) == str(line)
    assert jax.jit(lambda result: result.params["a"])(line) == line.params["a"]
    assert "FitResult(" in repr(jax.tree.map(lambda *x: jnp.array(x), line, line))
    assert "steps=3" in repr(jf.FitResult(1.0, 0.1, True, 2.0, 3))

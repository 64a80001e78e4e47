"""Likelihoods, the ranking of models, and the planning of experiments."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from support import flat

import jaxfem as jf

X = np.linspace(1, 2, 20)
Y = 3 * X - 2 + np.random.default_rng(1).normal(0, 0.1, 20)
COVARIANCE = 0.01 * np.exp(-abs(X - X[:, None]) / 0.2)
RATES = np.logspace(-2, 3, 30)


def polynomial(p):
    return jnp.polyval(p, X)


@pytest.mark.parametrize(
    ("noise", "density"),
    [
        ({"sigma": 0.1 * X}, lambda r: stats.norm.logpdf(r, 0, 0.1 * X).sum()),
        ({"covariance": COVARIANCE}, stats.multivariate_normal(cov=COVARIANCE).logpdf),
        ({}, lambda r: stats.norm.logpdf(r, 0, np.sqrt(np.mean(r**2))).sum()),
    ],
)
def test_the_likelihood_and_the_criteria(noise, density):
    result, others = jf.fit(polynomial, np.ones(2), Y, **noise), np.array([[3, -2], [2.5, -1]])
    expected = [density(np.polyval(p, X) - Y) for p in others]
    assert_allclose(jax.jit(jax.vmap(result.log_likelihood))(others), expected)
    assert_allclose(jax.grad(result.log_likelihood)(result.params), 0, atol=1e-6)
    count, best = 2 + (not noise), density(result.residuals)
    assert_allclose([result.aic, result.bic], count * np.array([2, np.log(20)]) - 2 * best)


@pytest.mark.parametrize("loss", ["huber", "cauchy"])
def test_a_robust_likelihood_is_a_density(loss):
    result = jf.fit(lambda p: p, 1.0, 0.3, 0.2, loss=loss)
    x = 0.3 + np.sinh(np.linspace(-7, 7, 4001))
    assert integrate.simpson(np.exp(jax.vmap(result.log_likelihood)(x)), x=x) == pytest.approx(
        1, 1e-5
    )


def test_the_likelihood_is_zero_where_the_fit_may_not_go():
    predict = lambda law: jnp.where(law.n > 2, jnp.nan, jnp.log(law(RATES)))
    start = jf.Carreau(1, 0, 1, 0.5)
    result = jf.fit(predict, start, predict(start), 0.1, "eta_inf", bounds={"eta_0": (0, 5)})
    changed = lambda name, value: eqx.tree_at(lambda law: getattr(law, name), start, value)
    assert np.isfinite(result.log_likelihood(changed("n", 1.9)))
    for change in ("n", 2.1), ("n", -0.1), ("eta_0", 6.0), ("eta_inf", 0.1):
        assert result.log_likelihood(changed(*change)) == -np.inf
    with pytest.raises(ValueError, match="shaped like those of the fit"):
        result.log_likelihood(np.ones(3))


def test_the_likelihood_is_that_of_predict_as_it_was():
    x = X.copy()
    result = jf.fit(lambda p: p * x, 1.0, Y, 0.1)
    x *= 2
    assert_allclose(result.log_likelihood(1.5), stats.norm.logpdf(1.5 * X, Y, 0.1).sum())


@pytest.mark.slow
@pytest.mark.unoptimised
def test_the_likelihood_is_zero_where_a_solve_fails_and_starts_there_are_dropped():
    space = jf.Space(jf.box(2), 1)
    op = jf.Operator(space, lambda u, grad_u, x, p: (u - 1.5 + jnp.sqrt(1.5 - p) ** 2, grad_u))
    predict = jax.jit(lambda p: jf.solve(op, p).value[0] * X)
    result = jf.fit(predict, 1.0, 1.4 * X, 0.1, bounds={"params": (0, 3)}, starts=5)
    assert "Of 3 starts, 3 reached" in str(result)
    values, slopes = jax.vmap(jax.value_and_grad(lambda p: result.log_likelihood(p)))(
        np.array([1.3, 1.6])
    )
    assert_allclose(values, [stats.norm.logpdf(1.3 * X, 1.4 * X, 0.1).sum(), -np.inf])
    assert_allclose(slopes[0], 10 * X @ X)
    with pytest.raises(RuntimeError, match="The solve failed"):
        jax.block_until_ready(predict(1.6))


def test_models_are_ranked():
    fits = {f"<{degree}>": jf.fit(polynomial, np.ones(degree + 1), Y, 0.1) for degree in (0, 2, 1)}
    table = jf.compare(fits)
    assert (list(table), table.best) == (["<1>", "<2>", "<0>"], "<1>")
    excess = fits["<2>"].chi_squared + 2 - fits["<1>"].chi_squared
    assert_allclose(
        [table["<2>"].delta_aic, table["<1>"].weight], [excess, 1 / (1 + np.exp(-excess / 2))]
    )
    rows = str(table).splitlines()
    assert [row.split()[0] for row in rows] == ["model", *table]
    assert rows[3].endswith("systematic residuals") and "&lt;1&gt;" in table._repr_html_()
    assert "even the best model misses" in str(jf.compare({"flat": fits["<0>"]}))
    with pytest.raises(ValueError, match="different numbers"):
        jf.compare(fits | {"other": jf.fit(polynomial, np.ones(2), 2 * Y)})
    with pytest.raises(TypeError, match="takes a dictionary"):
        jf.compare(list(fits.values()))


def test_expected_errors_are_those_of_a_fit():
    law = jf.Carreau(2e3, 0, 0.2, 0.4)
    predict = lambda law: {"a": jnp.log(law(RATES)), "b": law(1.0)}
    sigma = {"a": 0.03, "b": 10.0}
    expected = jax.jit(lambda law, sigma: jf.expected_std(predict, law, sigma, "eta_inf"))(
        law, sigma
    )
    assert_allclose(flat(expected), flat(jf.fit(predict, law, predict(law), sigma, "eta_inf").std))
    with pytest.raises(ValueError, match="sigma is -1"):
        jf.expected_std(predict, law, -1)


def test_expected_errors_are_differentiated_by_the_design():
    def error(x):
        predict = lambda p: p["a"] * x + p["b"]
        std = jf.expected_std(predict, {"a": 1.0, "b": 0.0, "unused": 1.0}, 0.1)
        return std["a"], std["unused"]

    exact = lambda x: 0.1 / jnp.sqrt(len(x) * x.var())
    (value, unused), slopes = jax.jit(jax.value_and_grad(error, has_aux=True))(X)
    assert_allclose([value, unused], [exact(X), np.inf])
    assert_allclose(slopes, jax.grad(exact)(X), atol=1e-9)

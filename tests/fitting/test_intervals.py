"""Intervals against closed forms, profiles by SciPy, and their coverage of the truth."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats
from support import counted, flat, printed_intervals

import jaxfem as jf

X = np.linspace(1, 2, 20)
NOISE = np.random.default_rng(0).normal(0, 0.1, 20)
BLOOD = 0.056, 0.00345, 3.313, 0.3568
CURVES = {
    "no plateau": (BLOOD, np.logspace(0, 3, 16)),
    "both plateaus": (BLOOD, np.logspace(-2, 4, 25)),
    "no eta_inf": ((2, 0, 0.2, 0.4), np.logspace(-2, 3, 25)),
}


def log_carreau(p, rates):
    return np.log(p[1] + (p[0] - p[1]) * (1 + (p[2] * rates) ** 2) ** ((p[3] - 1) / 2))


def noisy_fit(case, seed, **options):
    truth, rates = CURVES[case]
    observed = log_carreau(truth, rates) + np.random.default_rng(seed).normal(0, 0.03, len(rates))
    curve = jf.FlowCurve(rates, np.exp(observed))
    return jf.fit_flow_curve(curve, figure=False, **options), observed


def least_chi_squared(case, observed, index, value):
    """Minimise by SciPy with one parameter held, from the truth and from far along the valley."""
    truth, rates = CURVES[case]
    is_log, free = np.array([1, 0, 1, 0], bool), np.arange(4) != index

    def residuals(x):
        params = np.insert(x, index, 0)
        params = np.where(free, np.where(is_log, np.exp(params), params), value)
        return log_carreau(params, rates) - observed

    first = np.where(is_log, np.log(np.maximum(truth, 1e-9)), np.maximum(truth, 1e-9))
    limits = np.where(is_log, -40, 0)[free], 40
    search = lambda x: optimize.least_squares(residuals, x[free], bounds=limits, x_scale="jac")
    return min(2 * search(x).cost for x in (first, first + np.array([3.2, 0, 5, 0])))


@pytest.mark.parametrize("sigma", [None, 0.1])
@pytest.mark.parametrize("level", [0.68, 0.95])
def test_a_line_has_the_intervals_of_regression(sigma, level):
    result = jf.fit(lambda p: p["a"] * X + p["b"], {"a": 1, "b": 0}, 3 * X + NOISE, sigma)
    line = stats.linregress(X, 3 * X + NOISE)
    error = line.stderr if sigma is None else sigma / np.sqrt(20 * X.var())
    expected = (stats.t(18) if sigma is None else stats.norm).interval(level)
    assert_allclose(result.interval("a", level), line.slope + error * np.array(expected), 1e-6)


@settings(max_examples=8)
@given(st.integers(0, 999), st.integers(-9, 9))
def test_an_interval_does_not_depend_on_how_its_parameter_is_written(seed, power):
    observed, unit = 0.3 + np.random.default_rng(seed).normal(0, 0.1, 20), 10.0**power
    result = jf.fit(lambda p: jnp.full(20, 1 / (p / unit)), unit, observed, 0.4)
    mean = observed.mean() + 1.959964 * 0.4 / np.sqrt(20) * np.array([1, -1])
    assert_allclose(result.interval("params"), unit / mean, 5e-3)
    assert_allclose(printed_intervals(result)["params"], unit / mean, 1e-2)


@pytest.mark.parametrize(
    ("case", "seed"), [("no plateau", 0), ("no plateau", 17), ("no eta_inf", 1)]
)
def test_each_end_is_where_chi_squared_has_risen_enough(case, seed):
    result, observed = noisy_fit(case, seed)
    freedom, printed = len(observed) - 4, printed_intervals(result)
    rise = stats.f.ppf(0.95, 1, freedom) * result.chi_squared / freedom
    for index, name in enumerate(result.names):
        low, high = result.interval(name)
        assert (high == np.inf) == (case == "no plateau" and index in (0, 2))
        assert (low == 0) == (case == "no eta_inf" and index == 1)
        for end in {low, high} - {0, np.inf}:
            least = least_chi_squared(case, observed, index, end)
            assert least - result.chi_squared == pytest.approx(rise, 0.02)
        assert_allclose(
            printed[name], (low, high), 0.01, 0.05 * np.nan_to_num(high - low, posinf=0)
        )


@pytest.mark.slow
@pytest.mark.parametrize("case", CURVES)
def test_the_printed_intervals_cover_the_truth_and_white_noise_is_not_called_systematic(case):
    covered, systematic, truth = 0, 0, CURVES[case][0]
    for seed in range(1000, 1400):
        result, _ = noisy_fit(case, seed)
        low, high = np.transpose(list(printed_intervals(result).values()))
        covered += (low <= truth) & (truth <= high)
        systematic += result.systematic
    assert ((covered >= 0.91 * 400) & (covered <= 0.99 * 400)).all()
    assert systematic < 0.03 * 400


def test_linear_errors_cost_two_more_evaluations_and_only_when_they_are_shown():
    predict, calls = counted(lambda p: jnp.exp(p[0] * X) + p[1] + p[2] * jnp.sin(9 * X))
    result = jf.fit(predict, np.ones(3), np.exp(2 * X) + NOISE / 10)
    assert len(calls) == result.steps + 1
    assert "mislead" not in str(result) + repr(result) + result._repr_html_()
    assert len(calls) == result.steps + 3


def test_a_parameter_on_its_bound_does_not_inflate_the_others_errors():
    arguments = lambda p: p["a"] * X + p["b"], {"a": 1, "b": 0}, 3 * X - 0.3 + NOISE, 0.1
    result, held = jf.fit(*arguments, bounds={"b": (0, None)}), jf.fit(*arguments, "b")
    free = jf.fit(*arguments)
    assert result.params["b"] == 0
    assert_allclose(flat(result.std), [held.std["a"], free.std["b"]])
    assert_allclose(np.diag(result.covariance) ** 0.5, flat(result.std))
    assert_allclose(result.propagate(lambda p: [p["a"], p["b"]])[1], flat(result.std))
    # The profile of b is a parabola about its unbounded best value.
    end = free.params["b"] + np.hypot(free.params["b"], 1.959964 * free.std["b"])
    assert_allclose(result.interval("b"), (0, end), 1e-3)
    assert_allclose(printed_intervals(result)["b"], (0, end), 1e-2)
    assert result.interval("a")[1] == pytest.approx(held.interval("a")[1], 1e-5)


def test_the_summary_names_what_is_determined_of_a_valley():
    result, _ = noisy_fit("no plateau", 17)
    words = str(result).partition("the combination eta_0 * relaxation_time^")[2].split()
    law = jax.tree.map(float, result.params)
    exponent, value = float(words[0]), float(words[2])
    assert exponent == pytest.approx(law.n - 1, abs=0.005)
    assert value == pytest.approx(law.eta_0 * law.relaxation_time**exponent, 0.01)


@pytest.mark.parametrize(
    ("combine", "words"),
    [(lambda a, b: a * b, "a * b = 2.9"), (lambda a, b: a - 2 * b, "a - 2 * b = 2.9")],
)
def test_a_product_and_a_sum_are_told_apart(combine, words):
    result = jf.fit(lambda p: combine(p["a"], p["b"]) * X, {"a": 4, "b": 1}, 3 * X + NOISE)
    assert f"the combination {words}" in str(result)
    assert result.interval("a")[1] == np.inf


def test_float32_gives_the_same_intervals_or_refuses():
    expected = printed_intervals(noisy_fit("no plateau", 17)[0])
    with jax.enable_x64(False):
        result, _ = noisy_fit("no plateau", 17)
        fine = jf.fit(lambda p: 1e3 + p * X, 1.0, 1e3 + X + NOISE / 100)
    assert_allclose(flat(printed_intervals(result)), flat(expected), 0.01)
    assert "float32 cannot resolve" in str(fine)
    with pytest.raises(ValueError, match="float32 cannot resolve"):
        fine.interval("params")


def test_an_end_beyond_where_predict_works_is_left_open():
    result = jf.fit(lambda p: jnp.where(p > 3.01, jnp.nan, p) * X, 1, 3 * X + NOISE, 0.1)
    assert result.interval("params") == (
        pytest.approx(float(result.params - 1.96 * result.std), 1e-4),
        np.inf,
    )
    assert "left open, since predict fails" in str(result)


def test_names_of_intervals():
    initial = {"a": jf.Newtonian(1), "b": jf.Newtonian(1), "w": np.zeros(2), "c": 0}
    predict = lambda p: jnp.r_[p["a"].eta, p["b"].eta, p["w"]]
    result = jf.fit(predict, initial, np.arange(1, 5), 0.1, "c")
    assert_allclose(result.interval("w"), [[2.804, 3.804], [3.196, 4.196]], 1e-4)
    assert_allclose(
        [result.interval("w[1]"), result.interval("b")], [[3.804, 4.196], [1.804, 2.196]], 1e-3
    )
    mistakes = {"eta": "selects several", "c": "is held fixed", "d": "Unknown name 'd'"}
    for name, message in mistakes.items():
        with pytest.raises(ValueError, match=message):
            result.interval(name)
    with pytest.raises(ValueError, match="between 0 and 1"):
        result.interval("a", 95)


def test_the_shift_under_another_model_is_that_of_a_new_fit():
    rates = CURVES["no eta_inf"][1]
    result, observed = noisy_fit("no eta_inf", 1, fixed="eta_inf")
    other, calls = counted(lambda law: jnp.log(law(rates)) + 0.005 * np.log(rates))
    shift, relative = flat(result.shift(other)), flat(result.shift(other, relative=True))
    assert len(calls) == 2
    moved = flat(jf.fit(other, result.params, observed, fixed="eta_inf").params) - flat(
        result.params
    )
    assert_allclose(shift, moved, 0.01)
    assert_allclose(relative * flat(result.std), shift)
    with pytest.raises(ValueError, match=r"must have the shape \(25,\)"):
        result.shift(lambda law: law(rates[1:]))

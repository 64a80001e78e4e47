"""Bands and residuals against the closed forms of linear regression."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats
from support import compilations, counted

import jaxfem as jf
from jaxfem import plot

X = np.linspace(1, 4, 7)
Y = 2 - 0.5 * X + np.random.default_rng(0).normal(0, 0.1, 7)
LINE = stats.linregress(X, Y)
RESIDUALS = Y - LINE.intercept - LINE.slope * X
NOISE = np.sqrt(RESIDUALS @ RESIDUALS / 5)


def line(params, x):
    return params[0] + params[1] * x


def leverage(x):
    return np.sqrt(1 / 7 + (x - X.mean()) ** 2 / (7 * X.var()))


def distance_from_the_line(x, y):
    return abs(y - LINE.intercept - LINE.slope * x)


def band(ax):
    return ax.collections[-1].get_paths()[0].vertices.T


def residuals(ax, index=0):
    return ax.figure.axes[-1].containers[index][0].get_ydata()


def names(ax):
    return [text.get_text() for text in ax.get_legend().texts]


@pytest.fixture(scope="module")
def result():
    return jf.fit(lambda params: line(params, X), (1.0, 1.0), Y, 0.1)


def test_a_curve_with_known_noise(result):
    ax = plot.fit(result, Y, predict=line, sigma=0.1, x=list(X), level=0.9)
    x, y = band(ax)
    np.testing.assert_allclose(distance_from_the_line(x, y), 0.16449 * leverage(x), rtol=1e-3)
    np.testing.assert_allclose(residuals(ax), RESIDUALS / 0.1, atol=1e-3)
    assert names(ax) == ["data", "fit", "90% confidence"]


def test_a_flow_curve_has_students_band_in_the_logarithm():
    curve = jf.FlowCurve(np.exp(X), np.exp(Y), r"_$\a$")
    power = lambda params, rate: jnp.exp(line(params, jnp.log(rate)))
    result = jf.fit(lambda params: line(params, X), (1.0, 1.0), Y)
    ax = plot.fit(result, curve, predict=power)
    x, y = np.log(band(ax))
    expected = stats.t.ppf(0.975, 5) * NOISE * leverage(x)
    np.testing.assert_allclose(distance_from_the_line(x, y), expected, rtol=1e-3)
    np.testing.assert_allclose(residuals(ax), 100 * np.expm1(RESIDUALS), atol=1e-2)
    assert (ax.get_xscale(), ax.get_yscale(), names(ax)[0]) == ("log", "log", curve.name)
    ax.figure.canvas.draw()


def test_several_curves_of_one_law_and_fits_that_share_axes():
    result = jf.fit(lambda law: law(X), jf.Newtonian(1.0), np.full(7, 2.0), 0.1)
    curves = {"thick": jf.FlowCurve(X, np.full(7, 3.0)), "thin": jf.FlowCurve(X[:3], np.ones(3))}
    _, ax = plt.subplots()
    assert plot.fit(result, curves, ax=ax) is ax
    plot.fit(result, jf.FlowCurve(X, np.full(7, 2.0), "again"), level=None, ax=ax)
    assert len(ax.figure.axes) == 2
    assert names(ax) == ["thick", "thin", "again", "fit"]
    assert [residuals(ax, i).mean() for i in range(3)] == pytest.approx([50, -50, 0], abs=1e-2)


def test_predicted_against_observed_by_quantity(result, tmp_path):
    rows = [f"0,0,{'up'[i % 2]},{value},0.1" for i, value in enumerate(Y)]
    (tmp_path / "probes.csv").write_text("\n".join(["x,y,quantity,value,sigma", *rows]))
    ax = plot.fit(result, jf.read_probes(tmp_path / "probes.csv"), predict=lambda p: line(p, X))
    assert names(ax) == ["u", "p", "95% confidence"]
    bars, x = np.array(ax.collections[-1].get_segments()), X[1::2]
    np.testing.assert_allclose(bars[:, 0, 0], Y[1::2])
    np.testing.assert_allclose(bars[..., 1].mean(1), (Y - RESIDUALS)[1::2], atol=1e-4)
    np.testing.assert_allclose(np.ptp(bars[..., 1], axis=1), 0.392 * leverage(x), rtol=1e-3)
    np.testing.assert_allclose(residuals(ax, 1), RESIDUALS[1::2] / 0.1, atol=1e-3)


def test_what_the_data_do_not_determine_fills_the_axes():
    result = jf.fit(lambda params: line(params, 0 * X), (1.0, 1.0), Y, 0.1)
    ax = plot.fit(result, Y, predict=line, x=X)
    (_, y), (low, high) = band(ax), ax.get_ylim()
    assert -2 < low < high < 7
    assert ((y < low) | (y > high)).all()


def test_mistakes(result):
    with pytest.raises(TypeError, match=r"Pass predict\(params, x\)"):
        plot.fit(result, jf.FlowCurve(X, Y))
    with pytest.raises(ValueError, match=r"observed has shape \(6,\)"):
        plot.fit(result, Y[1:], predict=line, x=X)
    with pytest.raises(ValueError, match="between 0 and 1"):
        plot.fit(result, Y, predict=line, x=X, level=95)
    assert not plt.get_fignums()


def test_a_curve_over_decades_is_smooth_on_a_logarithmic_axis():
    x, model = np.geomspace(0.01, 100, 5), lambda slope, x: slope * x
    result = jf.fit(lambda slope: model(slope, x), 1.0, 2 * x, sigma=0.1)
    curve = max(
        jf.plot.fit(result, 2 * x, predict=model, x=x).lines, key=lambda line: len(line.get_xdata())
    )
    assert np.diff(np.log(curve.get_xdata())).max() < 0.05
    with pytest.raises(TypeError, match=r"Pass predict\(params, x\)"):
        jf.plot.fit(result, 2 * x, predict=lambda slope: model(slope, x), x=x)


def test_a_fit_draws_its_own_data_without_evaluating_anything():
    predict, calls = counted(lambda params: line(params, X))
    result = jf.fit(predict, (1.0, 1.0), np.where(X[3] == X, np.nan, Y), 0.1)
    before = len(calls)
    x, y = band(ax := plot.fit(result, x=X))
    (value, error), kept = result.propagate(lambda params: line(params, x)), X[3] != X
    np.testing.assert_allclose(abs(y - value), 1.959964 * error, rtol=1e-5)
    np.testing.assert_allclose(residuals(ax), -result.residuals[kept] / 0.1)
    assert names(plot.fit(result)) == ["data", "95% confidence"]
    assert len(calls) == before


def test_a_costly_curve_takes_few_points_and_a_wavy_one_enough():
    def points(model, x):
        sizes, result = [], jf.fit(lambda a: model(a, x), 1.0, model(2.0, x), 0.1)
        ax = plot.fit(
            result, model(2.0, x), x=x, predict=lambda a, x: sizes.append(len(x)) or model(a, x)
        )
        fine, y = next(line for line in ax.lines if line.get_gid()).get_data()
        np.testing.assert_allclose(y, model(2.0, fine), 2e-3, 2e-3)
        return sum(sizes), ax.get_xscale(), ax.get_yscale()

    thinning = lambda a, x: a * x * (1 + x**2) ** -0.3
    assert points(thinning, np.geomspace(0.1, 1e3, 8)) == (16, "log", "log")
    assert points(lambda a, x: a * jnp.sin(9 * x), X)[1:] == ("linear", "linear")


def test_laws_share_axes_and_their_data_and_long_names_fit():
    rates = np.logspace(-1, 3, 12)
    name = "A sample of 0.5% xanthan in brine, second flow sweep after a rest of ten minutes, 25 °C"
    curve = jf.FlowCurve(rates, np.asarray(jf.Cross(2, 0.01, 1, 0.7)(rates)), name)
    _, ax = plt.subplots(figsize=(5, 4))
    for law in jf.Carreau, jf.PowerLaw:
        jf.fit_flow_curve(curve, law, ax=ax, label=f"_${law.__name__}$")
    assert [" ".join(each.split()) for each in names(ax)] == [
        name,
        "_$Carreau$",
        "_$PowerLaw$",
        "95% confidence",
    ]
    assert (len(ax.containers), len(ax.figure.axes[-1].containers)) == (1, 2)
    assert len({each.get_color() for each in ax.lines if each.get_gid()}) == 2
    ax.figure.canvas.draw()
    legend = ax.get_legend().get_window_extent()
    assert ax.bbox.x0 < legend.x0 and legend.x1 < ax.bbox.x1


def test_one_call_fits_and_draws_and_a_second_curve_compiles_nothing():
    def curve(count):
        rates = np.logspace(-2, 3, count)
        noise = np.random.default_rng(0).lognormal(0, 0.03, count)
        return jf.FlowCurve(rates, noise * (0.1 + 2 * (1 + rates**2) ** -0.3))

    first = curve(20)
    result = jf.fit_flow_curve(first, sigma=0.03)
    predict = lambda law: jnp.log(law(first.shear_rate))
    expected = jf.fit(predict, jf.Carreau(1, 0, 1, 0.5), np.log(first.viscosity), 0.03)
    np.testing.assert_allclose(result.residuals, expected.residuals, atol=1e-4)
    np.testing.assert_allclose(result.covariance, expected.covariance, 1e-2)
    with compilations() as lowered:
        str(jf.fit_flow_curve(curve(33)))
    assert not lowered
    assert plt.get_figlabels() == ["Carreau fit of a flow curve"]
    assert len(plt.gcf().axes[0].containers[0][0].get_xdata()) == 33
    with pytest.raises(TypeError, match="must be a FlowCurve"):
        jf.fit_flow_curve("export.csv")

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose
from support import assert_close, central_differences, everywhere, flat, random_field

import jaxfem as jf
from jaxfem._kernels.program import calculate
from jaxfem._kernels.unroll.jaxpr import unroll
from jaxfem._ranges import all_within, ranged_leaves
from jaxfem._rheology import min_rate_share


def within_ranges(tree):
    return all_within(ranged_leaves(tree))


RATES = np.r_[0, np.logspace(-4, 5, 19)]


def textbook(rate, eta_0, eta_inf, time, n, a=2):
    return eta_inf + (eta_0 - eta_inf) * (1 + (time * rate) ** a) ** ((n - 1) / a)


class Blend(jf.ViscosityLaw):
    weights: jax.Array
    base: jf.ViscosityLaw
    share: jax.Array = jf.parameter(0, 1, strict=(False, True), default=0.5)

    def viscosity(self, rate_squared):
        extra = self.weights @ jnp.array([1, rate_squared])
        return self.share * extra + self.base.viscosity(rate_squared)


class Network(jf.ViscosityLaw):
    mlp: eqx.nn.MLP

    def viscosity(self, rate_squared):
        return jnp.exp(self.mlp(jnp.log1p(rate_squared) / 4))


def network(activation=jnp.tanh):
    return Network(eqx.nn.MLP("scalar", "scalar", 3, 1, activation, key=jax.random.key(0)))


LAWS = {
    "thinning": lambda: jf.PowerLaw(2e4, 0.1),
    "thickening": lambda: jf.PowerLaw(2, 1.6),
    "cross": lambda: jf.Cross(2, 0.1, 3, 0.7),
    "creeping": lambda: jf.HerschelBulkley(500, 2, 0.4, min_rate=1e-3),
    "yielding": lambda: jf.HerschelBulkley(500, 2, 0.4),
    "shifted": lambda: jf.TemperatureShift(jf.Cross(2, 0.1, 3, 1), 1.7),
    "network": lambda: network(jax.nn.softplus),
}


@given(st.floats(1, 1e3), st.floats(0, 1), st.floats(1e-3, 1e2), st.floats(0, 2), st.floats(0.2, 9))
def test_laws_follow_their_formulas(eta_0, eta_inf, time, n, a):
    values = eta_0, eta_inf, time, n
    assert_allclose(jf.Carreau(*values)(RATES), textbook(RATES, *values), 1e-12)
    assert_allclose(jf.CarreauYasuda(*values, a)(RATES), textbook(RATES, *values, a), 1e-12)


@given(st.floats(1e-3, 1e3), st.floats(0, 1), st.floats(1e-3, 1e2), st.floats(0.05, 2))
def test_power_cross_and_yield_laws_follow_their_formulas(scale, small, time, n):
    cross = small + (scale - small) / (1 + (time * RATES) ** n)
    assert_allclose(jf.Cross(scale, small, time, n)(RATES), cross, 1e-12)
    rates = np.logspace(-30, 5, 15)
    assert_allclose(jf.PowerLaw(scale, n)(rates), scale * rates ** (n - 1), 1e-12)
    stress = jf.HerschelBulkley(small, scale, n)(rates) * rates
    assert_allclose(stress, small + scale * rates**n, 1e-12)
    assert 1e100 < jf.HerschelBulkley(1, scale, n)(0) < np.inf
    at_rest = jf.HerschelBulkley(small, scale, n, min_rate=0.1)(0)
    assert_allclose(at_rest, 10 * small + scale * 0.1 ** (n - 1), 1e-12)


def test_temperature_shifts():
    law = jf.CarreauYasuda(3.0, 0.2, 0.7, 0.4, 1.3)
    assert_allclose(jf.TemperatureShift(law, 1.5)(RATES), textbook(RATES, 4.5, 0.3, 1.05, 0.4, 1.3))
    warm = jf.TemperatureShift.arrhenius(jf.Newtonian(2), 400, 300, activation_energy=8314.462618)
    assert_allclose(warm(1), 2 * np.exp(1000 / 400 - 1000 / 300))
    assert_allclose(jf.TemperatureShift.wlf(law, 150, 100, c1=6, c2=100).factor, 0.01)
    traced = jax.jit(lambda t: jf.TemperatureShift.arrhenius(law, t, 300, 1e3))
    assert (within_ranges(traced(280.0)), within_ranges(traced(-20.0))) == (True, False)


def derivatives(law, rate_squared):
    """By the squared rate and by every parameter."""
    x, unravel = ravel_pytree((law, rate_squared))
    f = lambda x: (lambda law, rate_squared: law.viscosity(rate_squared))(*unravel(x))
    return f(x), jax.grad(f)(x), jax.hessian(f)(x), jax.jacrev(jax.grad(f))(x)


@pytest.mark.parametrize("name", LAWS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_derivatives_are_finite_at_and_near_rest(name, dtype):
    with jax.enable_x64(dtype == np.float64):
        near_rest = [1e-300, 1e-160, 1e-37, 1e-25, 1e-19, 1e-15]
        is_unbounded = min_rate_share(LAWS[name]()) > 0  # then its true slopes overflow there
        rates_squared = np.array([0, 1e-9, 1e10] + near_rest * (not is_unbounded), dtype)
        results = jax.jit(jax.vmap(derivatives, (None, 0)))(LAWS[name](), rates_squared)
    assert all(np.isfinite(result).all() and result.dtype == dtype for result in results)


@pytest.mark.parametrize("name", LAWS)
def test_laws_and_their_derivatives_unroll_for_the_kernels(name):
    def everything(law, rate_squared):
        slope = jax.grad(lambda law, x: law.viscosity(x), 1)
        return law.viscosity(rate_squared), jax.value_and_grad(slope, (0, 1))(law, rate_squared)

    law, apply = LAWS[name](), functools.partial(calculate, np, float)
    program, compiled = unroll(jax.make_jaxpr(everything)(law, 1.0)), jax.jit(everything)
    for rate_squared in 0.0, 0.3, 50.0:
        inputs = [np.ravel(leaf) for leaf in jax.tree.leaves((law, rate_squared))]
        results = program.run(lambda i, entry, inputs=inputs: inputs[i][entry], apply)
        assert_allclose(flat(list(results)), flat(compiled(law, rate_squared)), 1e-10)


def test_a_network_passes_through_plain_transformations():
    law = network()
    first, last = law.mlp.layers
    hidden = np.tanh(first.weight[:, 0] * np.log(5) / 4 + first.bias)
    value, gradient = jax.jit(jax.value_and_grad(lambda law: law(2.0)))(law)
    assert_allclose(value, np.exp(last.weight @ hidden + last.bias)[0])
    assert_allclose(gradient.mlp.layers[1].weight[0], value * hidden)
    batch = jax.tree.map(lambda *leaves: jnp.stack(leaves), law, network())
    assert_allclose(jax.vmap(lambda law: jf.TemperatureShift(law, 2)(1.0))(batch), [2 * value] * 2)


def test_a_network_in_the_burgers_operator(backend):
    space, law = jf.Space(jf.box((2, 1)), 1, 2), network()
    shear, u = space.interpolate(lambda x: jnp.array([2 * x[1], 0])), random_field(space)
    expected = jf.StressHelmholtz(space, law(2.0), quadrature="gauss")(u)
    assert_close(jf.Burgers(space, law, backend=backend).defect(shear, u), expected, 1e-12)


def channel(cells):
    mesh = jf.box((1, cells), periodic=[0])
    return jf.Flow(mesh, everywhere(mesh, jf.NoSlip()), degree=3, body_force=[10, 0])


@pytest.mark.slow
@pytest.mark.unoptimised
def test_channel_flows_from_rest_have_their_closed_forms():
    flow, y = channel(60), np.array([0.5, 0.43, 0.27, 0.12, 0.03])
    probes = flow.mesh.locate(np.c_[0 * y + 0.5, y])
    cases = [
        (jf.PowerLaw(2, 0.5), 0, 1e-6),
        (jf.PowerLaw(2, 0.2), 0, 1e-6),
        (jf.PowerLaw(2, 1.5), 0, 1e-4),
        (jf.HerschelBulkley(1, 1, 0.5), 1, 1e-4),
        (jf.HerschelBulkley(2, 1, 1, min_rate=1e-5), 2, 1e-5),
    ]
    for law, yield_stress, tolerance in cases:
        stress, power = 10 * np.r_[0.5, 0.5 - y], 1 + 1 / law.n  # at the wall, then the probes
        excess = np.maximum(stress - yield_stress, 0) / law.consistency
        lag = law.consistency / 10 * excess**power / power  # behind the centre
        assert_close(flow.solve(law).velocity(probes)[:, 0], lag[0] - lag[1:], tolerance)


@pytest.mark.slow
@pytest.mark.unoptimised
def test_a_flow_is_differentiated_by_the_weights_of_a_network():
    flow = channel(2)
    probes = flow.mesh.locate([[0.5, 0.5]])
    speed = jax.jit(jax.value_and_grad(lambda law: flow.solve(law).velocity(probes)[0, 0]))
    differences = central_differences(lambda law: speed(law)[0], network())
    assert_close(speed(network())[1], differences, 1e-6)


def test_a_law_written_for_one_point_takes_arrays():
    rates = np.arange(6).reshape(2, 3)
    assert_allclose(Blend(jnp.array([2.0, 4.0]), jf.Newtonian(3))(rates), 4 + 2 * rates**2)
    assert jf.Newtonian(3)(2).shape == ()


def test_feat3_laws():
    law = jf.CarreauYasuda.from_feat3_carreau(3.0, 0.7, 0.4, a_T=1.5)
    assert_allclose(law(RATES), 1.5 * 3 * (1 + 0.7 * 1.5 * RATES) ** -0.4, 1e-12)
    law = jf.CarreauYasuda.from_feat3_carreau_yasuda(3.0, 0.2, 0.7, 0.4, 1.3, a_T=1.5)
    assert_allclose(law(RATES), textbook(RATES, 4.5, 0.3, 1.05, 0.4, 1.3), 1e-12)


@jax.jit
def yasuda_derivatives(values):
    f = lambda v: jf.CarreauYasuda(*v[1:]).viscosity(v[0])
    return f(values), jax.grad(f)(values), jax.hessian(f)(values), jax.jacrev(jax.grad(f))(values)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_yasuda_derivatives_are_finite_at_and_near_rest(dtype):
    for a in 0.3, 1, 2, 3, 12:
        for rate_squared in 0, 1e-300, 1e-160, 1e-37, 1e-25, 1e-19, 1e-15, 1e10:
            results = yasuda_derivatives(np.array([rate_squared, 2, 0.1, 3, 0.4, a], dtype))
            assert all(np.isfinite(r).all() and r.dtype == dtype for r in results)


def test_derivatives_at_rest_are_the_taylor_coefficients():
    slope, curvature = 1.9 * -0.3 * 9, 1.9 * -0.3 * -1.3 * 81
    for law in jf.Carreau(2, 0.1, 3, 0.4), jf.CarreauYasuda(2, 0.1, 3, 0.4, 2):
        assert_allclose(jax.grad(law.viscosity)(0.0), slope)
        assert_allclose(jax.hessian(law.viscosity)(0.0), curvature)
    assert jax.grad(jf.CarreauYasuda(2, 0.1, 3, 0.4, 3).viscosity)(0.0) == 0


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: jf.Newtonian(-1), "Newtonian.eta must be finite and greater than 0, not -1"),
        (lambda: jf.Newtonian(0), "eta must"),
        (lambda: jf.Newtonian(np.inf), "not inf"),
        (lambda: jf.Carreau(1, [0, -0.5], 1, 1), "eta_inf must be finite and at least 0, not -0.5"),
        (lambda: jf.Carreau(1, 0, 1, np.nan), "Carreau.n must .* not nan"),
        (lambda: jax.jit(lambda n: jf.Carreau(-1, 0, 1, n))(0.5), "eta_0 must"),
        (lambda: Blend(jnp.ones(2), jf.Newtonian(1), 1), "share .* at least 0 and less than 1"),
        (lambda: jf.PowerLaw(1, 0), "PowerLaw.n must be finite and greater than 0"),
        (lambda: jf.HerschelBulkley(1, 1, 1, min_rate=0), "min_rate must"),
        (lambda: jf.TemperatureShift(jf.Newtonian(1), -2), "TemperatureShift.factor must"),
        (lambda: jf.TemperatureShift.arrhenius(jf.Newtonian(1), -5, 20, 1e4), "in kelvin, .* -5"),
        (lambda: jf.TemperatureShift.wlf(jf.Newtonian(1), 0, 100, 17, 50), "c2 .* not -50"),
        (lambda: jf.Carreau.guess([1, 2], [1, -3]), r"viscosity\[1\] is -3, but must be positive"),
        (lambda: jf.Carreau.guess([0, 2], [1, 3]), r"shear_rate\[0\] is 0"),
        (lambda: jf.Carreau.guess([1, 2], [1]), "same shape"),
        (lambda: jf.parameter(1, 0), "lower must be less than upper"),
        (lambda: jf.parameter(logarithmic=True), "finite lower bound"),
    ],
)
def test_values_out_of_range_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_wrong_kinds_are_named():
    with pytest.raises(TypeError, match="law must be a ViscosityLaw"):
        jf.TemperatureShift(1.0, 2.0)
    with pytest.raises(TypeError, match="Network cannot guess"):
        Network.guess([1, 2], [2, 1])


def test_gradients_and_batches_are_laws():
    gradient = jax.grad(lambda law: law(1.0))(jf.Carreau(2, 0, 1, 0))
    assert_allclose(gradient.relaxation_time, -(2**-0.5))
    batch = jax.vmap(jf.Newtonian)(jnp.array([1.0, -2.0]))
    assert_allclose(jax.vmap(lambda law: law(5.0))(batch), [1, -2])


def test_traced_values_are_checked_at_any_depth():
    def valid(eta, share):
        law = Blend(-jnp.ones(2), jf.Newtonian(eta), share)
        return within_ranges({"laws": [None, law], "other": -1.0, "function": abs})

    etas, shares = jnp.array([1, 0, jnp.nan, 1, 1]), jnp.array([0, 0.5, 0.5, 1, -0.1])
    assert jax.jit(jax.vmap(valid))(etas, shares).tolist() == [True, False, False, False, False]
    assert within_ranges(None)


def test_new_values_do_not_recompile():
    call = eqx.filter_jit(eqx.debug.assert_max_traces(lambda law: law(0.0), max_traces=1))
    assert [call(jf.Carreau(eta, 0, 1, 0.5)) for eta in (1, 2.5, np.float64(3))] == [1, 2.5, 3]


def test_local_shifts_nest_and_give_the_law_at_one_state():
    rates, base = np.array([0.1, 30.0]), jf.Carreau(100, 1, 2, 0.4)
    by_heat = np.exp(4e4 / 8.31446261815324 * (1 / 480 - 1 / 463))
    by_wlf, by_pressure = 10 ** (-8 * 17 / (100 + 17)), np.exp(0.5)
    warm = jf.Arrhenius(base, 463, 4e4)
    for law, factor in [
        (warm.at(480), by_heat),
        (jf.WLF(base, 463, 8, 100).at(480), by_wlf),
        (jf.Barus(base, 1e-8).at(5e7), by_pressure),
        (jf.Barus(warm, 1e-8).at(5e7, temperature=480), by_heat * by_pressure),
        (jf.WLF(jf.Barus(base, 1e-8), 463, 8, 100).at(480, pressure=5e7), by_wlf * by_pressure),
    ]:
        assert isinstance(law, jf.TemperatureShift)
        np.testing.assert_allclose(law(rates), factor * base(factor * rates), rtol=1e-12)


def test_a_local_shift_has_no_viscosity_without_its_state():
    warm = jf.Arrhenius(jf.Newtonian(1), 300, 4e4)
    for law in warm, jf.Barus(warm, 1e-8).at(0):
        with pytest.raises(ValueError, match=r"Arrhenius depends on the temperature.*law\.at"):
            law(1.0)
    with pytest.raises(ValueError, match=r"Arrhenius\.reference must be finite and greater than 0"):
        jf.Arrhenius(jf.Newtonian(1), -20, 4e4)
    with pytest.raises(TypeError, match="law must be a ViscosityLaw"):
        jf.Barus(1.0, 1e-8)


def test_an_activation_energy_is_fitted_with_its_reference_held():
    truth, kelvins = jf.Arrhenius(jf.Newtonian(2), 300, 4e4), jnp.array([280.0, 300, 330])
    predict = lambda law: jnp.log(jax.vmap(lambda T: law.at(T)(1.0))(kelvins))
    result = jf.fit(predict, jf.Arrhenius(jf.Newtonian(1), 300, 1e4), predict(truth), 0.01)
    np.testing.assert_allclose(jax.tree.leaves(result.params), [2, 300, 4e4], rtol=1e-6)

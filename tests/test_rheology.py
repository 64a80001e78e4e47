import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxfem as jf
from jaxfem._ranges import within_ranges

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


@given(st.floats(1, 1e3), st.floats(0, 1), st.floats(1e-3, 1e2), st.floats(0, 2), st.floats(0.2, 9))
def test_laws_follow_their_formulas(eta_0, eta_inf, time, n, a):
    values = eta_0, eta_inf, time, n
    assert_allclose(jf.Carreau(*values)(RATES), textbook(RATES, *values), 1e-12)
    assert_allclose(jf.CarreauYasuda(*values, a)(RATES), textbook(RATES, *values, a), 1e-12)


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
        (lambda: jf.parameter(1, 0), "lower must be less than upper"),
        (lambda: jf.parameter(logarithmic=True), "finite lower bound"),
    ],
)
def test_values_out_of_range_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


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

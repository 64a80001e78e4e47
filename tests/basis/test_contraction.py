import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close

import jaxfem as jf
from jaxfem._basis.polynomials import gauss, lattice, lobatto


def grid(line, dim):
    return line[lattice(*[len(line)] * dim)]


@pytest.mark.parametrize("count", range(2, 18))
def test_rules_integrate_polynomials_of_their_order(count):
    for rule, order in (gauss(count), 2 * count - 1), (lobatto(count), 2 * count - 3):
        powers = np.arange(order + 1)
        sums = rule.weights @ np.array(rule.points)[:, None] ** powers
        np.testing.assert_allclose(sums, (powers % 2 == 0) * 2 / (powers + 1), atol=5e-15)


@pytest.mark.parametrize(
    ("dim", "degree", "quadrature"),
    [(1, 15, "gauss"), (1, 1, 1), (2, 4, 3), (2, 15, 20), (3, 2, "lobatto"), (3, 15, "gauss")],
)
def test_polynomials_are_evaluated_exactly(dim, degree, quadrature):
    basis, slopes = jf.TensorBasis(dim, degree, quadrature), np.array([0.5, -0.3, 0.2])[:dim]
    f = lambda x, power=degree: (0.4 + x @ slopes) ** power
    u, x = np.stack([f(grid(basis.nodes, dim))] * 2), grid(basis.points, dim)
    gradient = degree * f(x, degree - 1)[:, None] * slopes
    assert_close(basis.values(u)[1], f(x), 1e-13)
    assert_close(basis.gradients(u)[1], gradient, 1e-12)
    if len(basis.points) > degree:
        assert_close(basis.collocation_gradients(f(x)), gradient, 1e-12)


@given(
    st.integers(1, 3),
    st.integers(1, 3),
    st.integers(1, 4),
    st.sampled_from(["values", "gradients", "collocation_gradients"]),
)
def test_transposes_are_adjoint(dim, degree, points, name):
    apply, random = getattr(jf.TensorBasis(dim, degree, points), name), np.random.default_rng(0)
    u = random.normal(size=(2, (points if "collocation" in name else degree + 1) ** dim))
    v = random.normal(size=jax.eval_shape(apply, u).shape)
    there, back = jax.jit(lambda: (apply(u), apply(v, transpose=True)))()
    assert np.vdot(there, v) == pytest.approx(np.vdot(u, back), abs=1e-12)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_contract_acts_on_one_axis_and_transforms(axis):
    random = np.random.default_rng(0)
    u = random.normal(size=(3, 4, 5))
    matrix = random.normal(size=(2, u.shape[axis]))
    expected = np.moveaxis(np.tensordot(matrix, u, (1, axis)), 0, axis)
    apply = lambda u: jf.contract(matrix, u, axis)
    assert_close(jax.jit(jax.vmap(apply))(np.stack([u, -u])), [expected, -expected], 1e-14)
    gradient = jax.grad(lambda u: (apply(u) ** 2).sum() / 2)(u)
    assert_close(gradient, jf.contract(matrix.T, expected, axis), 1e-14)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.float16, jnp.bfloat16])
def test_low_precision_is_rounded_only_once(dtype):
    basis = jf.TensorBasis(3, 7)
    u = jnp.asarray(np.random.default_rng(0).normal(size=512), dtype)
    result = basis.gradients(u)
    assert result.dtype == dtype
    assert_close(result, basis.gradients(u.astype(float)), max(jnp.finfo(dtype).eps / 2, 5e-7))


def test_mistakes_say_what_was_expected():
    with pytest.raises(ValueError, match="from 1 to 15, not 16"):
        jf.TensorBasis(2, 16)
    with pytest.raises(ValueError, match="'gauss', 'lobatto' or a number"):
        jf.TensorBasis(2, 2, "simpson")
    with pytest.raises(ValueError, match=r"end in the shape \(9,\)"):
        jf.TensorBasis(2, 2).values(np.ones(8))
    with pytest.raises(ValueError, match=r"\(any, 3\)"):
        jf.contract(np.ones((2, 2)), np.ones(3))

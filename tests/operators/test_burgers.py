import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import (
    DATA,
    assert_close,
    central_differences,
    curved,
    formula,
    random_field,
    with_hanging_nodes,
)

import jaxfem as jf

CASES = json.loads((DATA / "burgers.json").read_text())["cases"]
LAW = jf.CarreauYasuda(1.0, 0.05, 2.0, 0.5, 1.5)
ALL_TERMS = {"beta": 1.5, "theta": 2, "frechet_beta": 0.75, "frechet_material": 1, "sd_delta": 0.3}


def golden(case):
    marks = [pytest.mark.slow, pytest.mark.unoptimised] if len(case["cells"]) == 3 else []
    return pytest.param(case, id=case["name"], marks=marks)


@pytest.mark.parametrize("case", list(map(golden, CASES)))
def test_golden_values_of_every_term(case, backend):
    space = jf.Space(jf.box(case["cells"]), case["degree"], len(case["cells"]))
    v, u, z = (space.interpolate(formula(case[name])) for name in "vuz")
    material = [case["material"][key] for key in ("eta0", "eta_inf", "lambda", "n", "a", "a_T")]
    law, viscous = jf.CarreauYasuda.from_feat3_carreau_yasuda(*material), case["terms"]["viscous"]
    for term in case["terms"].values():
        coefficients = dict(term["coefficients"])
        missing = 1 - coefficients.pop("viscous")
        burgers = jf.Burgers(space, law, **coefficients, sd_nu=case["sd_nu"], backend=backend)
        matrix, defect = (term[key] + missing * viscous[key] for key in ("matrix", "defect"))
        assert np.vdot(z, burgers.apply(v, u)) == pytest.approx(matrix, 1e-11)
        assert z.ravel() @ burgers.matrix(v).to_scipy() @ u.ravel() == pytest.approx(matrix, 1e-11)
        assert np.vdot(z, burgers.defect(v, u)) == pytest.approx(defect, 1e-11)


@pytest.fixture(scope="module")
def space():
    return jf.Space(with_hanging_nodes(curved((2, 2)), 1), 2, 2)


@pytest.mark.parametrize(
    "law",
    [
        jf.CarreauYasuda.from_feat3_carreau(1.0, 2.0, 0.4, a_T=1.7),
        jf.CarreauYasuda.from_feat3_carreau_yasuda(1.0, 0.05, 2.0, 0.5, 1.5, a_T=0.6),
    ],
)
def test_the_frechet_terms_complete_the_jacobian_of_the_defect(space, law):
    burgers = jf.Burgers(space, law, beta=2, theta=1, frechet_beta=2, frechet_material=1)
    v, u = random_field(space), random_field(space, 1)
    along = lambda t: burgers.defect(v + t * u, v + t * u)
    assert_close(burgers.apply(v, u), central_differences(along, 0.0, 1e-6), 1e-8)


def test_matrices_accumulate_and_convert(space):
    burgers = jf.Burgers(space, LAW, **ALL_TERMS)
    v, w, u = (random_field(space, seed) for seed in range(3))
    matrix = jax.jit(lambda b, first: b.matrix(w, alpha=-0.5, into=first))(
        burgers, burgers.matrix(v, alpha=2)
    )
    expected = 2 * burgers.apply(v, u) - 0.5 * burgers.apply(w, u)
    assert matrix.values.shape[1:] == matrix.to_scipy().blocksize == (2, 2)
    for product in matrix @ u, matrix.to_scipy() @ np.ravel(u), matrix.to_jax() @ u.ravel():
        assert_close(product, expected, 1e-13)
    other = jf.Space(space.mesh, 1, 2)
    with pytest.raises(ValueError, match="same space"):
        jf.Burgers(other, LAW).matrix(random_field(other), into=matrix)


@pytest.mark.parametrize("assembled", [False, True])
def test_derivatives_match_finite_differences(space, assembled):
    v, u, z = (random_field(space, seed) for seed in range(3))

    @jax.jit
    def f(a):
        law = eqx.tree_at(lambda law: law.n, LAW, a[0])
        burgers = jf.Burgers(space, law, a[1], 1, 1, 1, sd_delta=a[2], sd_nu=a[3])
        wind = v + a[4] * u
        return jnp.vdot(z, burgers.matrix(wind) @ u if assembled else burgers.apply(wind, u))

    a = jnp.array([[0.5, 1.5, 0.3, 0.25, 0.2], [0.8, 0.5, 0.0, 0.1, 0.4]])
    assert_close(jax.vmap(jax.grad(f))(a), [central_differences(f, each) for each in a], 1e-8)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_fluid_at_rest_has_the_limit_and_finite_derivatives(space, dtype):
    burgers, u = jf.Burgers(space, LAW, **ALL_TERMS), random_field(space, dtype=dtype)
    result, pull_back = jax.vjp(lambda v: burgers.apply(v, u), 0 * u)
    assert_close(result, jf.StressHelmholtz(space, 1, 2, "gauss")(u), 10 * np.finfo(dtype).eps)
    assert np.isfinite(pull_back(u)).all()


def test_streamline_diffusion_without_viscosity_is_its_limit():
    space = jf.Space(jf.box((4, 2)), 1, 2)
    v, u = space.interpolate([3.0, 0.0]), space.interpolate(lambda x: x * x[0] ** 0)
    energy = lambda **terms: np.vdot(u, jf.Burgers(space, LAW, **terms).apply(v, u))
    delta = 0.5 * (0.25 / 6) * 2
    assert energy(sd_delta=0.5, sd_v_norm=6) - energy() == pytest.approx(delta * 9, 1e-12)


def test_half_precision_assembles_and_applies(space):
    burgers, v = jf.Burgers(space, LAW, **ALL_TERMS), random_field(space, dtype=jnp.float16)
    expected, matrix = burgers.apply(v.astype(float), v.astype(float)), burgers.matrix(v)
    assert matrix.values.dtype == burgers.apply(v, v).dtype == jnp.float16
    assert_close(burgers.apply(v, v), expected, 2**-11)
    assert_close(matrix.to_scipy() @ np.ravel(v), expected, 2**-9)

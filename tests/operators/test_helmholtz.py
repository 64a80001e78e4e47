import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import DATA, assert_close, central_differences, curved, formula, random_field

import jaxfem as jf

CASE = json.loads((DATA / "neko_stress.json").read_text())


@pytest.fixture(scope="module")
def space():
    mesh = jf.box(CASE["cells"]).transform(formula(CASE["map"]), CASE["degree"])
    return jf.Space(mesh, CASE["degree"], 3)


@pytest.mark.parametrize(("key", "h1", "h2"), [("stress", 1, 0), ("mass", 0, 1), ("total", 1, 1)])
def test_golden_integrals(space, backend, key, h1, h2):
    u, z = (space.interpolate(formula(CASE[name])) for name in "uz")
    h1, h2 = h1 and formula(CASE["h1"]), h2 and formula(CASE["h2"])
    actual = np.vdot(z, jf.StressHelmholtz(space, h1, h2, backend=backend)(u))
    assert actual == pytest.approx(CASE["expected"][key], 1e-11)


def test_golden_cell_local_results(space, backend):
    with np.load(DATA / "neko_stress.npz") as golden:
        by_cell = lambda name: np.moveaxis(golden[name].reshape(3, 8, 64), 0, 2)
        h1, h2 = (jf.PerPoint(golden[name].reshape(8, 64)) for name in ("h1", "h2"))
        for mass, name in (0, "result_stress"), (h2, "result"):
            op = jf.StressHelmholtz(space, h1, mass, backend=backend)
            assert_close(op.local(by_cell("u")), by_cell(name), 1e-11)


def test_helmholtz_has_its_closed_form_with_any_kind_of_coefficient(backend):
    space = jf.Space(jf.box((2, 3)), 2)
    u, h1 = space.interpolate(lambda x: x[0] ** 2), lambda x: 1 + x[1]
    points = jf.Helmholtz(space).points
    for each in h1, jf.Field(space, space.interpolate(h1)), jf.PerPoint(1 + points[..., 1]):
        op = jf.Helmholtz(space, each, jf.PerCell(jnp.full(6, 5.0)), backend=backend)
        assert u @ op(u) == pytest.approx(4 / 3 * 1.5 + 1, 1e-13)


def test_rigid_motions_have_no_stress():
    space = jf.Space(curved((2, 2)), 2, 2)
    spin = space.interpolate(lambda x: jnp.array([1 - x[1], x[0]]))
    assert abs(jf.StressHelmholtz(space)(spin)).max() < 1e-14
    assert abs(jf.Helmholtz(space)(spin)).max() > 0.1


@pytest.mark.parametrize("kind", [jf.Helmholtz, jf.StressHelmholtz])
def test_coefficients_are_differentiated_and_batched(kind):
    space = jf.Space(curved((2, 2)), 2, 2)
    u, h = random_field(space), jnp.array([[1.0, 2.0], [0.5, 0.0]])
    f = jax.jit(lambda h: jnp.sum(kind(space, lambda x: h[0] * x[0], h[1])(u) ** 2))
    assert_close(jax.vmap(jax.grad(f))(h), [central_differences(f, each) for each in h], 1e-8)


def test_mistakes_are_named():
    space = jf.Space(jf.box((2, 2)), 1)
    with pytest.raises(ValueError, match="components=2"):
        jf.StressHelmholtz(space)
    with pytest.raises(
        ValueError, match=r"h1 must be one number.*Field, PerCell, PerPoint or PerRegion"
    ):
        jf.Helmholtz(space, np.ones(9))

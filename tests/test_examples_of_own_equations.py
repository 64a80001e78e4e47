"""The examples that write their own equations agree with independent values."""

import re
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close, compilations

import jaxfem as jf

pytestmark = pytest.mark.slow

NAMES = "heated_cavity", "own_flow", "two_materials", "topology_optimisation", "fit_conductivity"
EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


@pytest.mark.parametrize("name", NAMES)
def test_each_is_short_and_uses_public_names_alone(name):
    text = (EXAMPLES / f"{name}.py").read_text(encoding="utf-8")
    assert len(text.splitlines()) < 70 and not re.search(r"\._[a-z]", text)


def test_heated_cavity():
    script = example("heated_cavity")
    results, op = script["main"](), script["cavity"]()
    assert results[1e4][0] == pytest.approx(2.244816, 1e-5)
    assert results[1e6][0] == pytest.approx(8.82520, 1e-4)
    below, above = (script["nusselt_number"](1e6 + step, op)[0] for step in (-1e3, 1e3))
    assert results[1e6][1] == pytest.approx(float(above - below) / 2e3, 1e-5)
    pressure = script["nusselt_number"](1e4, op)[2]["p"]
    assert abs(op.space["p"].integrate(lambda p, *_: p, pressure)) < 1e-12 * abs(pressure).max()
    assert Path("cavity.vtu").exists()


@pytest.mark.unoptimised
def test_own_flow():
    drag, slopes = example("own_flow")["main"]()
    assert drag == pytest.approx(29.64873654, 1e-5)  # these are NGSolve's
    expected = [1320.129, 1958.412, -11.609865, 42.472070]
    np.testing.assert_allclose(jax.tree.leaves(slopes), expected, 3e-5)


@pytest.mark.unoptimised
def test_two_materials():
    script = example("two_materials")
    results, free = script["main"]()
    np.testing.assert_allclose(results["rubber"][0], [7.771, 7.405], 3e-4)
    assert (results["plastic"][0] < 0.96 * results["rubber"][0]).all()
    np.testing.assert_allclose([force for _, force in results.values()], [[0, -100]] * 2, 0, 1e-6)

    space, u = free.fields["u"].space, free.value["u"]
    motion = lambda u, grad_u, x: jnp.append(u, x[0] * u[1] - x[1] * u[0])
    assert abs(space.integrate(motion, u)).max() < 1e-6 * 1440 * 60 * abs(u).max()
    # Whatever the materials, the mean stress is that which the tractions belong to.
    mean = lambda _, grad, x, c: (
        script["stress"]({"p": c[1].value}, {"u": c[0].grad}, c[2]).ravel() / 1440,
        0,
    )
    materials = jf.PerRegion({"matrix": script["RUBBER"], "insert": script["PLASTIC"]})
    sums = jf.Operator(jf.Space(space.mesh, 1, 4), mean, 4)(
        None, (*free.fields.values(), materials)
    )
    assert_close(sums.sum(0), script["TENSION"], 1e-7)
    assert jf.read_mesh("membrane.vtu", weld=True).region_names == ("matrix", "insert")


@pytest.mark.unoptimised
def test_topology_optimisation():
    script = example("topology_optimisation")
    with compilations() as compiled:
        density = script["main"](cells=20)
    operators = script["beam"](20)
    _, work, iterations = script["improve"](density, operators)
    assert compiled.count("jit(improve)") == 1 and iterations <= 3
    assert (
        density.mean() == pytest.approx(0.5) and ((density < 0.01) | (density > 0.99)).mean() > 0.8
    )
    solid = script["improve"](jnp.ones_like(density), operators)[1]
    # Timoshenko's beam, for a span of 3 less half of the roller's and of the load's widths.
    assert solid == pytest.approx(4 * 2.9**3 + 1.2 * 2.6 * 2.9 + 4 * 2.9**2 * 0.15, 0.05)
    assert solid < work < 2 * solid  # half of the material, spread evenly, would give twice


@pytest.mark.unoptimised
def test_fit_conductivity():
    result = example("fit_conductivity")["main"]()
    assert abs(result.params["conductivity"] - 15) < 2 * result.std["conductivity"] < 0.04

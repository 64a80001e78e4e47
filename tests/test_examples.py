"""Every example runs, and its numbers agree with independent ones."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from matplotlib.image import imread
from scipy import integrate, optimize

import jaxfem as jf

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"

# η₀, λ and n from the noisy measurements, fitted with NGSolve at high order
REFERENCE_FIT, REFERENCE_ERRORS = (0.0195271, 0.908986, 0.492056), (0.00063, 0.095, 0.0144)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def example(name, run_name=None):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name=run_name)


def free_parameters(law):
    return np.array([law.eta_0, law.relaxation_time, law.n])


def test_every_example_has_a_test():
    tests = "".join(path.read_text() for path in (ROOT / "tests").glob("test_*example*.py"))
    for path in (ROOT / "examples").glob("*.py"):
        assert re.search(rf'def test_{path.stem}\b|"{path.stem}.py"', tests), path.name


@pytest.mark.slow
@pytest.mark.unoptimised
def test_helmholtz():
    norms, iterations = zip(*example("helmholtz")["main"](), strict=True)
    assert [round(norm, 7) for norm in norms] == [0.0205439, 0.0205269, 0.0205261]  # deal.II's
    assert max(iterations) <= 10


@pytest.mark.slow
@pytest.mark.unoptimised
def test_l_shape():
    script = example("l_shape")
    errors = script["main"]()
    orders = -np.diff(np.log2(errors)) / 3  # in the size of the corner's cells
    np.testing.assert_allclose(orders, 2 / 3, atol=0.05)
    assert errors[-1] < 5e-3
    assert jf.box((2, 1), upper=(2, 1)).transform(script["bend"]).volume() == pytest.approx(3)


@pytest.mark.slow
@pytest.mark.unoptimised
def test_hyperelasticity():
    def stress(stretch, across):  # principal, in uniaxial tension to 1.5 with μ = 1 and λ = 2
        return stretch + (2 * np.log(1.5 * across**2) - 1) / stretch

    across = optimize.brentq(lambda a: stress(a, a), 0.5, 1)
    forces = example("hyperelasticity")["main"]()
    assert forces["sliding"] == pytest.approx(stress(1.5, across), rel=1e-8)
    assert stress(1.5, across) < forces["clamped"] < stress(1.5, 1)


@pytest.mark.slow
@pytest.mark.unoptimised
def test_recover_coefficient():
    log_k = example("recover_coefficient")["main"]()
    probes = log_k.space.mesh.locate([[0.35, 0.6], [0.8, 0.2]])  # the patch, and far from it
    np.testing.assert_allclose(np.exp(log_k.space.evaluate(log_k.array, probes)), [2, 1], rtol=0.05)


@pytest.mark.slow
@pytest.mark.unoptimised
def test_fit_diffusivity():
    def shear_rate(distance):  # from the centre line, where the stress is the force times it
        stress = lambda rate: rate * (0.00345 + 0.05255 * (1 + (3.313 * rate) ** 2) ** -0.3216)
        return optimize.brentq(lambda rate: stress(rate) - 1500 * distance, 0, 100)

    peak, result = example("fit_diffusivity")["main"]()
    assert peak == pytest.approx(integrate.quad(shear_rate, 2.5e-6, 50e-6)[0], rel=1e-3)
    assert abs(result.params.diffusivity - 4e-10) < 3 * result.std.diffusivity < 0.03 * 4e-10


@pytest.mark.slow
@pytest.mark.unoptimised
def test_fit_carreau(capsys):
    result = example("fit_carreau")["main"]([])
    np.testing.assert_allclose(free_parameters(result.params), REFERENCE_FIT, rtol=0.02)
    np.testing.assert_allclose(free_parameters(result.std), REFERENCE_ERRORS, rtol=0.02)
    assert result.chi_squared == pytest.approx(154.10, rel=0.02)
    assert "(simulated)" in capsys.readouterr().out
    assert imread("fit_carreau.png")[..., :3].std() > 0.1


@pytest.mark.slow
@pytest.mark.unoptimised
def test_fit_carreau_takes_other_files():
    files = ["--mesh", f"{DATA}/dfg_quad9.msh", "--data", f"{DATA}/cylinder_carreau_exact.csv"]
    result = example("fit_carreau")["main"]([*files, "--degree", "2", "--figure", "mine.pdf"])
    np.testing.assert_allclose(free_parameters(result.params), [0.02, 1, 0.5], rtol=0.005)
    assert Path("mine.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--mesh", "absent.msh"], "absent.msh"),
        (["--data", "absent.csv"], "absent.csv"),
        (["--mesh", "no_inlet.msh"], "Unknown boundary 'inlet'"),
        (["--mesh", "no_outlet.msh"], "Unknown boundary 'outlet'"),
    ],
)
def test_fit_carreau_names_a_mistake_in_one_line(arguments, cause, monkeypatch):
    for name in ("inlet", "outlet"):
        renamed = (DATA / "dfg_quad9.msh").read_text().replace(f'"{name}"', '"other"')
        Path(f"no_{name}.msh").write_text(renamed)
    monkeypatch.setattr(sys, "argv", ["fit_carreau.py", *arguments])
    with pytest.raises(SystemExit, match=rf"\Aerror: .*{cause}.*\Z"):
        example("fit_carreau", "__main__")


def parameters_on_a_cpu(figure):
    program = (
        "import jax, runpy; result = runpy.run_path('examples/fit_carreau.py')['main']();"
        "print([float(leaf) for leaf in jax.tree.leaves(result.params)])"
    )
    command = [sys.executable, "-c", program, "--figure", figure]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment).splitlines()[-1])


@pytest.mark.gpu
def test_fit_carreau_on_the_gpu_kernel(tmp_path):
    result = example("fit_carreau")["main"](["--backend", "pallas"])
    expected = parameters_on_a_cpu(tmp_path / "cpu.png")
    np.testing.assert_allclose(jax.tree.leaves(result.params), expected, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.unoptimised
def test_place_probes():
    script = example("place_probes")
    first, best = script["main"](steps=25)
    criterion = lambda places: script["criterion"](places, script["flow"])
    assert np.exp(criterion(best)[0] - criterion(first)[0]) < 0.3
    way = 1e-6 * np.random.default_rng(0).normal(size=best.shape)
    difference = (criterion(best + way)[0] - criterion(best - way)[0]) / 2
    np.testing.assert_allclose((criterion(best)[1] * way).sum(), difference, 1e-3)


@pytest.mark.slow
@pytest.mark.unoptimised
def test_sample_posterior():
    """The posterior is nearly normal in ln λ and n, with the fit's errors."""
    pytest.importorskip("numpyro")
    result, laws = example("sample_posterior")["main"](draws=50)
    law, std = result.params, result.std
    draws = np.log(laws.relaxation_time / law.relaxation_time) * law.relaxation_time
    draws = np.array([draws / std.relaxation_time, (laws.n - law.n) / std.n])
    np.testing.assert_allclose([draws.mean(1), draws.std(1)], [[0, 0], [1, 1]], atol=0.35)

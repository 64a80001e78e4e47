"""The examples of error control, faces and eigenvalues agree with independent values."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest


def example(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))


@pytest.mark.slow
@pytest.mark.unoptimised
def test_adaptive_contraction(capsys):
    """The truth is Poiseuille's law, and an entrance loss of 0.5635 times twice the wall stress."""
    script = example("adaptive_contraction")
    found, stress = script["main"](), 4 * 1e3 * 1e-8 / (np.pi * 1e-9)
    true = 2 * stress * (3 + 8 / 4**4 + 0.5635)
    assert found.value == pytest.approx(true, 1e-3)
    assert 0.5 < found.error / (true - found.value) < 2
    # The first error is 1.4%, and a level of uniform refinement divides it by 2.13 at best.
    first = re.search(r"35 cells, value (\S+), error (\S+)]", capsys.readouterr().err)
    assert 0.5 < float(first[2]) / (true - float(first[1])) < 2
    assert (float(first[1]) / true - 1) / 2.13**3 > 1e-3
    assert found.solution.mesh.num_cells < 35 * 4**4 / 50


@pytest.mark.slow
def test_wake_onset():
    reynolds, frequency = example("wake_onset")["main"]()
    assert (reynolds, frequency) == (
        pytest.approx(48.97, abs=0.03),
        pytest.approx(1.685, abs=0.002),
    )


@pytest.mark.slow
@pytest.mark.unoptimised
def test_boundary_layer():
    (upstream, coarse), (_, graded) = example("boundary_layer")["main"]()
    assert upstream < coarse / 20 and graded < coarse / 200

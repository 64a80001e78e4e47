import runpy
from pathlib import Path

import numpy as np
import pytest


@pytest.mark.slow
@pytest.mark.unoptimised
def test_learn_viscosity():
    script = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "learn_viscosity.py"))
    law, misfit = script["main"]()
    rates = np.array([2, 5, 10, 20])
    np.testing.assert_allclose(law(rates), 0.05 + 0.95 * (1 + 4 * rates**2) ** -0.25, rtol=0.03)
    assert misfit < 1.2  # times the noise

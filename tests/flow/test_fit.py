import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import everywhere

import jaxfem as jf


@pytest.fixture(scope="module")
def flow():
    mesh = jf.box((1, 2), periodic=[0])
    return jf.Flow(mesh, everywhere(mesh, jf.NoSlip()), body_force=[8, 0])


class Offset(jf.ViscosityLaw):
    """Negative below 1, which no declared range reveals."""

    value: float

    def viscosity(self, rate_squared):
        return self.value - 1


@pytest.mark.slow
@pytest.mark.unoptimised
def test_a_step_at_which_the_solve_fails_is_rejected(flow):
    centre = flow.mesh.locate([[0.5, 0.5]])
    predict = lambda law: flow.solve(law).velocity(centre)[:, 0]
    # The speed is 1/η, and the first step from η = 1 overshoots to a negative viscosity.
    result = jf.fit(predict, Offset(2.0), jnp.array([20.0]), sigma=0.4)
    np.testing.assert_allclose([result.params.value, result.std.value], [1.05, 1e-3], 1e-4)


@pytest.mark.slow
@pytest.mark.unoptimised
def test_optax_fits_through_a_solve(flow):
    centre = flow.mesh.locate([[0.5, 0.5]])
    predict = lambda law: flow.solve(law).velocity(centre)[:, 0]
    result = jf.fit(predict, jf.Newtonian(1.0), jnp.array([4.0]), 0.01, optimizer=optax.lbfgs())
    assert result.params.eta == pytest.approx(0.25, 1e-5)

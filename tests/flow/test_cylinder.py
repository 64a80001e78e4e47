"""The DFG 2D-1 benchmark (FeatFlow's values), and its Carreau variant (NGSolve's)."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import DATA, flat

import jaxfem as jf

NEWTONIAN = jf.Newtonian(0.001), (5.57953523384, 0.010618948146, 0.11752016697)
CARREAU = jf.Carreau(0.02, 0.001, 1.0, 0.5), (29.64873654, 0.62498037, 0.46505475)
NOISY = Path(__file__).parents[2] / "examples" / "cylinder_carreau_noisy.csv"
START = jf.Carreau(0.05, 0.003, 0.3, 0.7)


def dfg(mesh):
    inflow = jf.Velocity(lambda x: jnp.array([1.2 * x[1] * (0.41 - x[1]) / 0.41**2, 0.0]))
    walls = {"walls": jf.NoSlip(), "cylinder": jf.NoSlip()}
    return jf.Flow(mesh, {"inlet": inflow, "outlet": jf.Pressure(0.0), **walls}, degree=3)


@pytest.fixture(scope="module")
def flow():
    return dfg(jf.read_mesh(DATA / "dfg_quad9.msh"))


def errors(flow, law, expected):
    solution, taps = flow.solve(law), flow.mesh.locate([[0.25, 0.2], [0.15, 0.2]])
    actual = np.r_[500 * solution.force("cylinder"), np.diff(solution.pressure(taps))]
    return abs(actual / expected - 1)


@pytest.mark.parametrize(
    "case", [pytest.param(NEWTONIAN, marks=pytest.mark.slow), CARREAU], ids=["Newtonian", "Carreau"]
)
@pytest.mark.unoptimised
def test_drag_lift_and_pressure_difference(flow, case):
    np.testing.assert_array_less(errors(flow, *case), [1e-5, 1e-3, 1e-2])


@pytest.mark.slow
@pytest.mark.unoptimised
def test_derivatives_of_drag(flow):
    drag = lambda law, flow: 500 * flow.solve(law).force("cylinder")[0]
    expected = [1320.129, 1958.412, -11.609865, 42.472070]
    np.testing.assert_allclose(flat(jax.jit(jax.grad(drag))(CARREAU[0], flow)), expected, 1e-4)


@pytest.mark.slow
def test_the_built_in_mesh_converges_to_the_same_values():
    case = CARREAU
    coarse, fine = (errors(dfg(jf.cylinder_channel(level)), *case) for level in (0, 1))
    np.testing.assert_array_less(fine, [1e-5, 1e-3, 1e-2])
    assert fine[0] < coarse[0] / 4


def fit(flow, path, start=START, **options):
    data = jf.read_probes(path)
    probes = flow.mesh.locate(data.points)

    def predict(law):
        solution = flow.solve(law)
        return data.pick(solution.velocity(probes), solution.pressure(probes))

    return jf.fit(predict, start, data.value, data.sigma, **options)


@pytest.mark.slow
def test_exact_measurements_give_the_parameters(flow):
    result = fit(flow, DATA / "cylinder_carreau_exact.csv")
    law = result.params
    assert result.std.eta_inf == pytest.approx(0.00125, 2e-2)
    np.testing.assert_allclose([law.eta_0, law.relaxation_time, law.n], [0.02, 1, 0.5], 5e-3)


@pytest.mark.slow
def test_noisy_measurements_give_the_reference_fit_and_errors(flow):
    result = fit(flow, NOISY, jf.Carreau(0.05, 0.001, 0.3, 0.7), fixed="eta_inf")
    np.testing.assert_allclose(flat(result.params), [0.0195271, 0.001, 0.908986, 0.492056], 2e-2)
    np.testing.assert_allclose(flat(result.std), [0.00063, 0, 0.095, 0.0144], 2e-2)
    assert result.chi_squared == pytest.approx(154.10, 2e-2)


@pytest.mark.slow
def test_a_free_fit_of_noisy_measurements_ends_on_its_bound(flow):
    result = fit(flow, NOISY)
    np.testing.assert_allclose(flat(result.params), [0.0199770, 0, 1.05184, 0.558613], 2e-2)
    assert result.chi_squared == pytest.approx(152.00, 2e-2)


@pytest.mark.slow
@pytest.mark.unoptimised
def test_derivatives_by_the_radius():
    mesh = jf.cylinder_channel()
    centre, probes = jnp.array([0.2, 0.2]), mesh.locate([[0.3, 0.25], [0.25, 0.2]])

    def results(radius):
        def grow(x):
            distance = jnp.linalg.norm(x - centre)
            return (
                x
                + (radius - 0.05) * jnp.maximum(0.2 - distance, 0) / 0.15 * (x - centre) / distance
            )

        solution = dfg(mesh.transform(grow)).solve(CARREAU[0])
        drag, shear = 500 * solution.force("cylinder")[0], solution.shear_rate(probes)[0]
        return jnp.array(
            [drag, solution.velocity(probes)[0, 0], solution.pressure(probes)[1], shear]
        )

    both = jax.jit(jax.jacrev(lambda radius: (results(radius),) * 2, has_aux=True))
    slopes = both(0.05)[0]
    assert slopes[0] == pytest.approx(682.96, 5e-4)
    np.testing.assert_allclose(slopes, (both(0.05001)[1] - both(0.04999)[1]) / 2e-5, 1e-5)

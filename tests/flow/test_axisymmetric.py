import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq
from support import assert_close

import jaxfem as jf

pytestmark = pytest.mark.unoptimised

LAW = jf.Carreau(1.0, 0.05, 2.0, 0.5)
RATE, PEAK = 0.7687870584, 1.703580244  # for radius 0.5 and pressure gradient 10, by quadrature
PIPE = {"xmin": jf.Pressure(10), "xmax": jf.Pressure(0), "ymin": jf.Slip(), "ymax": jf.NoSlip()}


def viscosity(rate):
    return 0.05 + 0.95 * (1 + 4 * rate**2) ** -0.25


@pytest.mark.parametrize(
    "inlet",
    [jf.Pressure(10), jf.FlowRate(RATE)],
    ids=["pressure", "rate"],
)
@pytest.mark.slow
def test_carreau_flow_in_a_pipe_and_all_its_results(inlet):
    mesh = jf.box((1, 10)).transform(lambda x: x.at[1].set(0.5 * x[1] ** 1.5))
    flow = jf.Flow(mesh, PIPE | {"xmin": inlet}, 1, 4, None, True, "direct")
    solution, probes = flow.solve(LAW), mesh.locate([[0, 0], [0.3, 0.2], [0.5, 0.5]])
    assert solution.flow_rate("xmax") == pytest.approx(RATE, 1e-8)
    assert_close(solution.velocity(probes)[0], [PEAK, 0], 1e-8)
    assert_close(solution.pressure(probes), [10, 7, 5], 1e-8)
    assert_close(solution.force("ymax"), [10 * np.pi / 4, 0], 1e-8)
    if isinstance(inlet, jf.FlowRate):
        return

    shear = lambda y: brentq(lambda rate: rate * viscosity(rate) - 5 * y, -1, 20)
    rates = np.array([shear(y) for y in (0, 0.2, 0.5)])
    assert_close(solution.shear_rate(probes), rates, 1e-5)
    assert_close(solution.vorticity(probes), rates, 1e-5)
    assert_close(solution.viscosity(probes), viscosity(rates), 1e-5)
    stress = solution.wall_shear_stress("ymax", probes)
    assert np.isnan(stress[:2]).all()
    assert_close(stress[2], [2.5, 0], 1e-5)

    y = np.asarray(solution.velocity_field.space.positions())[:, 1]
    rates = np.vectorize(shear)(y)
    assert_close(solution.shear_rate_field.array, rates, 1e-4)
    assert_close(solution.vorticity_field.array, rates, 1e-4)
    assert_close(solution.viscosity_field.array, viscosity(rates), 1e-4)
    assert_close(solution.wall_shear_stress_field("ymax").array, np.outer(y == 0.5, [2.5, 0]), 1e-5)


def past_a_bubble(x):
    """Creeping flow past a unit sphere without friction (Hadamard and Rybczynski)."""
    r = jnp.linalg.norm(x)
    return jnp.array([1.0, 0]) * (1 - 0.5 / r) - 0.5 * x[0] * x / r**3


@pytest.mark.slow
def test_a_sphere_that_slips_has_two_thirds_of_stokes_drag():
    def shell(x):
        return 3 ** x[1] * jnp.array([jnp.cos(np.pi * x[0]), jnp.sin(np.pi * x[0])])

    mesh = jf.box((8, 4)).transform(shell, 4)
    conditions = dict.fromkeys(["xmin", "xmax", "ymin"], jf.Slip())
    conditions["ymax"] = jf.Velocity(past_a_bubble)
    solution = jf.Flow(mesh, conditions, 0, 4, axisymmetric=True).solve(jf.Newtonian(2))
    assert_close(solution.force("ymin"), [8 * np.pi, 0], 1e-6)
    assert abs(solution.flow_rate("ymin")) < 1e-10
    points = np.array([[0.6, 0.8], [0, 1], [-1.5, 0], [1.2, 1.6]])
    probes, r = mesh.locate(points), np.linalg.norm(points, axis=1)
    assert_close(solution.velocity(probes), jax.vmap(past_a_bubble)(points), 1e-4)
    assert_close(solution.pressure(probes), -2 * points[:, 0] / r**3, 1e-2)
    # A third of the squared rate is the stretching of rings, on the axis too.
    assert_close(solution.shear_rate(probes), 3**0.5 * abs(points[:, 0]) / r**3, 2e-3)


@pytest.mark.slow
def test_an_enclosed_flow_with_inertia_has_mean_pressure_zero_over_the_whole_body():
    """Stagnation flow has a uniform viscosity, and Bernoulli's pressure."""
    stagnation = jf.Velocity(lambda x: x * jnp.array([-2, 1]))
    conditions = {"xmin": jf.Slip(), "ymin": jf.Slip(), "xmax": stagnation, "ymax": stagnation}
    mesh = jf.box((2, 3)).refine(lambda x: x[0] < 0.5 and x[1] < 0.3)
    solution = jf.Flow(mesh, conditions, 3, 3, axisymmetric=True).solve(LAW)
    x, y = (points := np.array([[0.1, 0], [0.7, 0.9], [0, 0.4]])).T
    pressure = -1.5 * (4 * x**2 + y**2 - 4 / 3 - 1 / 2)
    assert_close(solution.pressure(mesh.locate(points)), pressure, 1e-9)
    assert_close(solution.force("xmin"), [-np.pi * (2 + 4 * viscosity(12**0.5)), 0], 1e-9)


@pytest.mark.parametrize(
    ("mesh", "changes", "message"),
    [
        (jf.box((1, 2), lower=(0, -0.25)), {}, "radii cannot be negative.*y = -0.25"),
        (jf.box((1, 1, 1)), {}, "needs a 2D mesh"),
        (jf.box((1, 2)), {"ymin": jf.NoSlip()}, r"'ymin' has faces on the axis.*Slip\(\)"),
    ],
)
def test_mistakes_about_the_axis_raise_at_once(mesh, changes, message):
    with pytest.raises(ValueError, match=message):
        jf.Flow(mesh, PIPE | changes, axisymmetric=True)

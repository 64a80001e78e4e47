"""Flows with a temperature, and laws that depend on it or on the pressure."""

from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from support import assert_close, flat, random_field

import jaxfem as jf
from jaxfem._flow.temperatures import Levels

pytestmark = pytest.mark.unoptimised

GAP, WALL, ETA, B, K = 1e-3, 450.0, 1e3, 0.02, 0.2
MELT = jf.Barus(jf.Arrhenius(jf.Carreau(1e4, 0, 1, 0.35), 463, 4e4), 1e-8)


def exponential(b):
    """η₀ exp(−b (T − T₀)), as the limit of WLF."""
    return jf.WLF(jf.Newtonian(ETA), WALL, b * 1e12 / np.log(10), 1e12)


def sheared_stress(speed, b=B, k=K):
    nahme = b * ETA * speed**2 / k / 8
    return ETA * speed / GAP * jnp.arcsinh(jnp.sqrt(nahme)) / jnp.sqrt(nahme * (1 + nahme))


def shear_cell(conductivity=K, **conditions):
    mesh = jf.box((3, 8), upper=(GAP, GAP), periodic=[0])
    conditions = dict.fromkeys(("ymin", "ymax"), jf.Temperature(WALL)) | conditions
    heat = jf.Heat(conductivity, 800, 2500, conditions)
    return jf.Flow(mesh, {"ymin": jf.NoSlip(), "ymax": jf.Velocity([0, 0])}, 0, 4, heat=heat)


@pytest.fixture(scope="module")
def cell():
    return shear_cell()


@pytest.mark.parametrize("nahme", [1e-6, 1, 20])
def test_couette_flow_with_heating(cell, nahme):
    speed, s = np.sqrt(nahme * K / (B * ETA)), np.array([-0.7, 0, 0.4])
    solution = cell.solve(exponential(B), {"ymax": jf.Velocity([speed, 0])})
    probes, c = cell.mesh.locate(np.c_[0 * s, s + 1] * GAP / 2), np.arcsinh(np.sqrt(nahme / 8))
    theta, stress = np.log((1 + nahme / 8) / np.cosh(c * s) ** 2), sheared_stress(speed)
    assert_close(B * (solution.temperature(probes) - WALL), theta, 1e-5)
    assert_close(
        solution.velocity(probes)[:, 0], speed * (1 + np.tanh(c * s) / np.tanh(c)) / 2, 1e-5
    )
    assert_close(solution.viscosity(probes), ETA * np.exp(-theta), 1e-5)
    assert_close(solution.force("ymin")[0], stress * GAP, 1e-8)
    heat = jnp.stack(
        [solution.heat_flow("ymin"), solution.heat_flow("ymax"), solution.dissipation() / 2]
    )
    assert_close(heat, [stress * GAP * speed / 2] * 3, 1e-8)


def test_a_solve_replaces_temperatures_and_figures_show_them(cell, tmp_path):
    lid, warm = jf.Velocity([0.1, 0]), jf.Temperature(WALL + 30)
    first = cell.solve(exponential(B), {"ymax": lid})
    second = cell.solve(exponential(B), {"ymax": (lid, warm), "ymin": warm})
    thinner = np.exp(-30 * B)
    assert_close(second.force("ymin")[0], thinner * sheared_stress(0.1, k=K / thinner) * GAP, 1e-8)
    jf.write_vtu(tmp_path / "cell.vtu", first)
    assert 'Name="temperature"' in (tmp_path / "cell.vtu").read_text("utf-8")
    ax = jf.plot.field(first, "temperature")
    assert ax.collections[0].get_array().max() == pytest.approx(WALL + np.log(9 / 8) / B)
    plt.close(ax.figure)


@pytest.mark.slow
def test_the_stress_is_differentiated_by_the_law_and_the_conductivity_in_a_batch():
    def stress(speed, b, k):
        moving = {"ymax": jf.Velocity(jnp.array([speed, 0]))}
        return shear_cell(k).solve(exponential(b), moving).force("ymin")[0] / GAP

    each = lambda f: jax.vmap(jax.value_and_grad(f, (0, 1, 2)), (0, None, None))
    found, expected = (
        jax.jit(each(f))(jnp.array([0.03, 0.3]), B, K) for f in (stress, sheared_stress)
    )
    np.testing.assert_allclose(jax.tree.leaves(found), jax.tree.leaves(expected), rtol=1e-6)


@pytest.mark.slow
def test_a_flux_and_cooling_beside_a_wall_whose_friction_heats():
    mesh = jf.box((3, 2), upper=(1, 1), periodic=[0]).name_boundary("both", lambda x: x[0] < 1 / 3)
    heat = jf.Heat(2, 1, 1, {"ymin": jf.HeatFlux(3), "ymax": jf.Cooling(4, lambda x: 10.0)})
    walls = {"ymin": jf.WallSlip(1, 1), "ymax": jf.Velocity([4, 0])}
    solution = jf.Flow(mesh, walls, 0, heat=heat).solve(jf.Newtonian(1))
    # The stress is 2, so the wall and the fluid each make the heat 4.
    assert_close(solution.dissipation(), 8, 1e-9)
    flows = jnp.stack([solution.heat_flow(name) for name in ("ymin", "ymax", "both")])
    assert_close(flows, [-3, 11, 8 / 3], 1e-9)
    probes = mesh.locate([[0.5, 1], [0.5, 0]])
    assert_close(solution.temperature(probes), 10 + 11 / 4 + np.array([0, 9 / 2]), 1e-9)


@pytest.mark.slow
def test_the_heated_cavity():
    mesh = jf.box((10, 10)).transform(lambda x: jnp.sin(jnp.pi / 2 * x) ** 2)
    walls, sides = (
        dict.fromkeys(mesh.boundary_names, jf.NoSlip()),
        (jf.Temperature(1), jf.Temperature(0)),
    )

    def nusselt(rayleigh):
        lift = jax.tree_util.Partial(lambda a, T: jnp.array([0, a * T]), 0.71 * rayleigh)
        heat = jf.Heat(1, 1, 1, dict(zip(("xmin", "xmax"), sides, strict=True)), False, lift)
        solution = jf.Flow(mesh, walls, 1, 4, heat=heat).solve(jf.Newtonian(0.71))
        assert solution.heat_flow("ymin") == 0
        return jnp.stack([-solution.heat_flow("xmin"), solution.heat_flow("xmax")])

    assert_close(nusselt(1e4), [2.244816] * 2, 1e-6)
    assert_close(nusselt(1e6), [8.82520] * 2, 2e-4)


@pytest.mark.slow
def test_water_rests_at_one_temperature_and_a_solve_starts_from_a_solution_at_others():
    mesh = jf.box((8, 8), upper=0.05)
    weight = lambda T: jnp.array([0, -9810 * (1 - 2e-4 * (T - 294))])
    sides = dict.fromkeys(("xmin", "xmax"), jf.Temperature(293))
    heat = jf.Heat(0.6, 1000, 4200, sides, buoyancy=weight)
    flow = jf.Flow(mesh, dict.fromkeys(mesh.boundary_names, jf.NoSlip()), 1000, heat=heat)
    solve = lambda T, start: flow.solve(jf.Newtonian(0.01), {"xmin": jf.Temperature(T)}, start)
    at_rest = solve(293, None)
    assert abs(at_rest.velocity_field.array).max() < 1e-12
    assert_close(
        jnp.diff(at_rest.pressure(mesh.locate([[0, 0], [0, 0.05]]))), 0.05 * weight(293)[1], 1e-12
    )
    assert_close(solve(293.001, at_rest).heat_flow("xmax"), 6e-4, 1e-2)
    assert_close(
        solve(295, solve(294, None)).heat_flow("xmax"), solve(295, None).heat_flow("xmax"), 1e-8
    )


@pytest.mark.slow
def test_a_wall_that_is_suddenly_hot_does_not_chill_the_fluid():
    mesh, heat = jf.box((8, 1)), jf.Heat(1, 1, 1, {"xmin": jf.Temperature(1)})
    flow = jf.Flow(mesh, dict.fromkeys(mesh.boundary_names, jf.NoSlip()), heat=heat)
    coldest = lambda solution: solution.temperature_field.array.min()
    for dt in 1e-6, 1e-4, 1e-2:
        end, lows = flow.evolve(jf.Newtonian(1), None, dt, 10, coldest, initial_temperature=0)
        assert lows.min() > -0.005
    assert_close(end.heat_flow("xmin"), -1 / np.sqrt(0.1 * np.pi), 3e-3)


@pytest.mark.slow
def test_a_layer_that_no_mesh_resolves_does_not_undershoot():
    mesh = jf.box((12, 6), upper=(0.02, 5e-4)).revolved()
    heat = jf.Heat(K, 800, 2500, {"xmin": jf.Temperature(450), "ymax": jf.Temperature(500)})
    conditions = {"xmin": jf.FlowRate(0), "xmax": jf.Pressure(0), "ymin": jf.Slip()}
    flow = jf.Flow(mesh, conditions | {"ymax": jf.NoSlip()}, 0, heat=heat)
    grid = np.stack(np.meshgrid(np.linspace(0, 0.02, 97), np.linspace(0, 5e-4, 97)), -1)
    probes = mesh.locate(grid.reshape(-1, 2))
    for inlet, wall in (450, 500), (500, 450):
        for peclet in 1e3, 1e4, 1e5, 1e6:
            entering = jf.FlowRate(peclet * np.pi * 2.5e-11), jf.Temperature(inlet)
            solution = flow.solve(
                jf.Newtonian(1e-6), {"xmin": entering, "ymax": jf.Temperature(wall)}
            )
            assert solution.temperature(probes).min() > 450 - 0.005 * 50


def carried_out(flow, solution, capacity, inlet_temperature):
    """The heat that leaves with the fluid."""
    fields = {"T": solution.temperature_field, "v": solution.velocity_field}
    flux = lambda u, x, normal, _: {"T": (u["T"] - inlet_temperature) * u["v"] @ normal}
    spaces = {
        name: jf.Space(flow.mesh.revolved(), 2, f.space.components) for name, f in fields.items()
    }
    op = jf.Operator(spaces, lambda *_: (0, 0), 4, {"outlet": flux})
    return capacity * op({name: field.array for name, field in fields.items()})["T"].sum()


@pytest.mark.slow
@pytest.mark.parametrize("from_gmsh", [False, True])
def test_a_melt_in_a_die_is_stable_and_its_energy_balances(from_gmsh):
    if from_gmsh:
        mesh = jf.read_mesh(Path(__file__).parents[2] / "examples" / "capillary.msh")
        walls = {"walls": jf.WallSlip(1e-2, 1e5, 2)}
    else:
        mesh = jf.capillary_die(5e-4, 1e-2, 7.5e-3)
        walls = {"barrel": jf.NoSlip(), "die": jf.NoSlip()}
    heat = jf.Heat(K, 800, 2500, dict.fromkeys(["inlet", *walls], jf.Temperature(463)))
    ends = {"inlet": jf.FlowRate(0), "outlet": jf.Pressure(0), "axis": jf.Slip()}
    flow = jf.Flow(mesh, ends | walls, 0, axisymmetric=True, heat=heat)
    for peclet in 1e3, 1e4, 1e5, 1e6:
        q = peclet * np.pi * 2.5e-11
        solution = flow.solve(MELT.law, {"inlet": jf.FlowRate(q)})
        rise, power = solution.temperature_field.array - 463, solution.dissipation()
        assert rise.min() > -0.01 * rise.max()
        conducted = sum(map(solution.heat_flow, heat.boundaries))
        assert_close(conducted + carried_out(flow, solution, 2e6, 463), power, 1e-2)
        assert_close(-q * solution.force("inlet")[0] / mesh.revolved().area("inlet"), power, 1e-3)
    for peclet, wall in (1e2, 440), (2e4, 440), (1e5, 490):
        held = dict.fromkeys(list(walls)[-1:], jf.Temperature(wall))
        solution = flow.solve(MELT.law, {"inlet": jf.FlowRate(peclet * np.pi * 2.5e-11)} | held)
        temperatures = solution.temperature_field.array
        assert temperatures.min() > min(wall, 463) - 0.01 * np.ptp(temperatures)


def stirred(**options):
    """A lid that turns, heats, and lets the fluid slip, above a cooled floor."""
    mesh = jf.box((6, 8), upper=(0.004, 0.01)).refine(lambda x: x[1] > 0.009).revolved()
    lid = jf.WallSlip(0.01, 100, 1.5, velocity=jf.Rotating(5))
    walls = {"xmin": jf.NoSlip(), "xmax": lid, "ymin": jf.Slip(), "ymax": jf.Slip()}
    cooled = {"xmin": jf.Temperature(300), "ymax": jf.Cooling(50, 295)}
    heat = jf.Heat(K, 1000, 200, cooled, buoyancy=lambda T: jnp.array([T - 300, 0, 0]))
    flow = jf.Flow(mesh, walls, 1000, swirl=True, heat=heat, **options)
    return flow, jf.Barus(jf.Arrhenius(jf.Carreau(20, 0.1, 0.3, 0.6), 300, 4e4), 1e-4)


def results(flow, law):
    solution, probes = flow.solve(law), flow.mesh.whole().locate([[0.001, 0.006]])
    at_probe = (
        solution.temperature(probes) - 300,
        *solution.velocity(probes)[0],
        solution.viscosity(probes),
    )
    return solution.torque("xmax"), solution.heat_flow("xmin"), solution.dissipation(), *at_probe


@pytest.fixture(scope="module")
def stirred_by_xla():
    return results(*stirred(backend="xla", preconditioner="direct"))


@pytest.mark.slow
@pytest.mark.usefixtures("many_levels")
def test_all_the_physics_by_multigrid_on_several_devices(stirred_by_xla, devices):
    found = results(*stirred(preconditioner="multigrid", devices=devices(3)))
    np.testing.assert_allclose(flat(found), flat(stirred_by_xla), rtol=1e-5)


@pytest.mark.slow
def test_all_the_physics_in_float32(stirred_by_xla):
    with jax.enable_x64(False):
        found = results(*stirred())
    assert {each.dtype for each in found} == {np.dtype("float32")}
    np.testing.assert_allclose(flat(found), flat(stirred_by_xla), rtol=5e-3)


@pytest.mark.slow
def test_all_the_physics_in_each_kernel(backend):
    def applied(backend):
        flow, law = stirred(backend=backend)
        op, setup = (
            flow._operator,
            flow._setup(
                flow._traced(law), ({}, {}), None, Levels(jnp.array(300.0), jnp.array(300.0))
            ),
        )
        fluid, u = setup.with_fluid(op)[0], random_field(op.space)
        return jax.jvp(lambda u: op(u, fluid), (u,), (random_field(op.space, 1),))

    for pair in zip(*map(jax.tree.leaves, map(applied, (backend, "xla"))), strict=True):
        assert_close(*pair, 1e-10)


@pytest.mark.slow
def test_a_viscosity_that_rises_with_the_pressure():
    mesh, q, beta = jf.box((8, 1), upper=(1, 1e-3)), 1e-6, 5e-8
    ends = {"xmin": jf.FlowRate(q), "xmax": jf.Pressure(1e7)}
    flow = jf.Flow(mesh, ends | dict.fromkeys(("ymin", "ymax"), jf.NoSlip()), 0, 3)
    solution, probes = flow.solve(jf.Barus(jf.Newtonian(800), beta)), mesh.locate([[0.3, 5e-4]])
    shift = 1 / (np.exp(-1e7 * beta) - beta * 12 * 800 * q / 1e-9 * 0.7)  # in a thin slit
    assert_close(solution.pressure(probes), np.log(shift) / beta, 1e-3)
    assert_close(solution.viscosity(probes), 800 * shift, 1e-3)


@pytest.mark.slow
def test_an_insulated_cell_heats_up_and_a_run_goes_on():
    mesh, speed = jf.box((3, 1), upper=(GAP, GAP), periodic=[0]), 0.1
    walls = {"ymin": jf.NoSlip(), "ymax": jf.Velocity([speed, 0])}
    flow, law = jf.Flow(mesh, walls, 0, heat=jf.Heat(K, 800, 2500, {})), exponential(B)
    observe = lambda solution: solution.temperature(mesh.locate([[0, 0.3 * GAP]]))[0]
    half, _ = flow.evolve(law, None, 0.1, 50, observe, initial_temperature=WALL)
    _, temperatures = flow.evolve(law, half, 0.1, 50, observe, start_time=half.time)
    exact = np.log1p(B * ETA * (speed / GAP) ** 2 / 2e6 * 10) / B
    assert_close(temperatures[-1] - WALL, exact, 2e-4)
    with pytest.raises(ValueError, match="pass initial_temperature"):
        flow.evolve(law, None, 0.1, 50)
    with pytest.raises(ValueError, match="Give the Heat a Temperature or a Cooling"):
        flow.solve(law)


@pytest.mark.slow
def test_a_wall_that_cools_and_then_heats_in_time_with_a_derivative():
    mesh = jf.box((3, 8), periodic=[0])
    walls, probe = dict.fromkeys(("ymin", "ymax"), jf.NoSlip()), mesh.locate([[0.5, 1]])
    wave = lambda t: {"ymin": jf.Temperature(300 - jnp.sin(2 * t))}

    def far_side(capacity):
        heat = jf.Heat(1, capacity, 1, {"ymin": jf.Temperature(300)})
        flow = jf.Flow(mesh, walls, 1, 3, heat=heat)
        end, _ = flow.evolve(jf.Newtonian(1), None, 0.01, 400, None, wave, progress=False)
        return end.temperature(probe)[0] - 300

    periodic = lambda capacity: -(jnp.exp(8j) / jnp.cosh(jnp.sqrt(2j * capacity))).imag
    found, expected = (jax.jvp(jax.jit(f), (0.5,), (1.0,)) for f in (far_side, periodic))
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_impossible_input_is_named(cell):
    mesh, walls = cell.mesh, cell.boundaries
    hot = lambda *a, **k: jf.Flow(mesh, walls, heat=jf.Heat(1, 1, 1, *a, **k))
    named = mesh.name_boundary("all", lambda x: x[0] < 1)
    both = jf.Heat(1, 1, 1, {"all": jf.HeatFlux(1), "ymin": jf.Temperature(1)})
    isothermal = jf.Flow(mesh, walls)
    for message, mistake in {
        "Heat.conductivity must be finite and greater than 0": lambda: jf.Heat(-1, 1, 1, {}),
        "Heat.specific_heat must be": lambda: jf.Heat(1, 1, -1, {}),
        "h must be non-negative": lambda: jf.Cooling(-1, 300),
        "must be Temperature": lambda: hot({"ymin": 300}),
        "'top'": lambda: hot({"top": jf.Temperature(300)}),
        r"temperature on 'ymin' must give a value of shape \(\)": lambda: hot(
            {"ymin": jf.Temperature([1, 2])}
        ),
        r"buoyancy must return a vector of shape \(2,\)": lambda: hot({}, buoyancy=lambda T: T),
        "have two conditions": lambda: jf.Flow(named, walls, heat=both),
        "That belongs in `heat`": lambda: jf.Flow(mesh, walls | {"ymin": jf.Temperature(1)}),
        "depends on the temperature, and the flow has none": lambda: isothermal.solve(MELT),
        "is Temperature. To make it HeatFlux": lambda: cell.solve(MELT, {"ymin": jf.HeatFlux(0)}),
        "needs a flow with heat": lambda: isothermal.evolve(
            MELT.law.law, None, 1, 1, initial_temperature=1
        ),
    }.items():
        with pytest.raises((ValueError, TypeError), match=message):
            mistake()

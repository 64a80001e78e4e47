"""Flows that turn about an axis, and walls that rotate, against closed forms."""

from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from support import assert_close

import jaxfem as jf

pytestmark = pytest.mark.unoptimised

INNER, OUTER, HEIGHT = 0.01, 0.02, 0.005
ENDS = {"xmin": jf.Slip(), "xmax": jf.Slip()}


@pytest.fixture(scope="module")
def couette():
    mesh = jf.box((1, 12), (0, INNER), (HEIGHT, OUTER))
    walls = {"ymin": jf.Rotating(3.0), "ymax": jf.NoSlip()}
    return jf.Flow(mesh, ENDS | walls, 1000, 4, axisymmetric=True, swirl=True)


def couette_torque(omega, n, consistency=2.0):
    rate = 2 * omega / (n * (1 - (INNER / OUTER) ** (2 / n)))
    return 2 * np.pi * INNER**2 * HEIGHT * consistency * rate**n


@pytest.mark.parametrize("n", [0.3, 1.0])
def test_couette_flow_of_a_power_law(couette, n):
    solution, r = couette.solve(jf.PowerLaw(2.0, n)), np.array([0.011, 0.0135, 0.019])
    probes = couette.mesh.locate(np.c_[0 * r + 0.002, r])
    shape = lambda r: (OUTER / r) ** (2 / n) - 1
    velocity = solution.velocity(probes)
    assert_close(velocity[:, 2], 3 * r * shape(r) / shape(INNER), 1e-5)
    assert abs(velocity[:, :2]).max() < 1e-9
    torque = couette_torque(3, n)
    assert_close(jnp.stack([-solution.torque("ymin"), solution.torque("ymax")]), [torque] * 2, 1e-8)
    assert_close(solution.dissipation(), 3 * torque, 1e-8)
    stress = torque / (2 * np.pi * r**2 * HEIGHT)
    assert_close(solution.viscosity(probes) * solution.shear_rate(probes), stress, 1e-3)
    on_cup = solution.wall_shear_stress("ymax", couette.mesh.locate([[0.002, OUTER]]))
    assert_close(on_cup, [[0, 0, torque / (2 * np.pi * OUTER**2 * HEIGHT)]], 1e-3)


def test_the_pressure_balances_the_centrifugal_force(couette):
    solution = couette.solve(jf.PowerLaw(2.0, 1.0), {"ymax": jf.Rotating(3.0)})
    probes = couette.mesh.locate([[0.001, 0.012], [0.004, 0.018]])
    assert_close(jnp.diff(solution.pressure(probes)), [1000 * 9 / 2 * (0.018**2 - 0.012**2)], 1e-7)
    assert_close(solution.vorticity(probes), [[6, 0, 0]] * 2, 1e-7)


def test_files_and_figures_show_three_components(couette, tmp_path):
    solution = couette.solve(jf.PowerLaw(2.0, 1.0))
    field = solution.velocity_field
    assert_close(field.array[field.space.boundary_nodes("ymin")], [[0, 0, 3 * INNER]] * 5, 1e-12)
    jf.write_vtu(tmp_path / "couette.vtu", solution)
    assert 'Name="vorticity" format="binary" NumberOfComponents="3"' in (
        tmp_path / "couette.vtu"
    ).read_text("utf-8")
    ax = jf.plot.field(solution, "velocity", component=2)
    assert ax.collections[0].get_array().max() == pytest.approx(3 * INNER)
    plt.close(ax.figure)


@pytest.mark.slow
def test_the_torque_is_differentiated_and_batched(couette):
    def torque(omega, n):
        return couette.solve(jf.PowerLaw(2.0, n), {"ymin": jf.Rotating(omega)}).torque("ymax")

    at = jnp.array([0.01, 3.0]), jnp.array([0.4, 0.8])
    found = jax.jit(jax.vmap(jax.value_and_grad(torque, (0, 1))))(*at)
    expected = jax.vmap(jax.value_and_grad(couette_torque, (0, 1)))(*at)
    np.testing.assert_allclose(jax.tree.leaves(found), jax.tree.leaves(expected), rtol=1e-6)


@pytest.mark.slow
def test_taylor_vortices_set_in_at_the_known_reynolds_number():
    mesh = jf.box((2, 3), (0, 1), (1, 2))  # half a period, between mirror planes
    walls, probe = {"ymin": jf.Rotating(1.0), "ymax": jf.NoSlip()}, mesh.locate([[0, 1.5]])
    flow = jf.Flow(mesh, ENDS | walls, 1, 6, axisymmetric=True, swirl=True)

    def disturbed(x):
        bump = 1e-4 * jnp.cos(np.pi * x[0]) * jnp.sin(np.pi * x[1])
        return jnp.array([0, 0, (4 / x[1] - x[1]) / 3 + bump])

    def growth(reynolds):
        radial = lambda solution: solution.velocity(probe)[0, 1]
        speeds = flow.evolve(jf.Newtonian(1 / reynolds), disturbed, 5.0, 20, radial)[1]
        return np.log(speeds[-1] / speeds[-2])

    below, above = growth(68.0), growth(68.4)
    assert below < 0 < above
    assert 68 + 0.4 * below / (below - above) == pytest.approx(68.18839, abs=5e-3)


@pytest.mark.slow
def test_a_cylinder_of_fluid_spins_up_as_its_torque_says():
    mesh = jf.box((1, 4), upper=(HEIGHT, INNER)).revolved()
    flow = jf.Flow(mesh, ENDS | {"ymin": jf.Slip(), "ymax": jf.Rotating(0)}, 1000, 4, swirl=True)
    observe = lambda s: (s.torque("ymax"), s.velocity(mesh.locate([[0, INNER / 2]]))[0, 2])
    ramp = lambda t: {"ymax": jf.Rotating(2 * t)}
    _, (torques, speeds) = flow.evolve(jf.Newtonian(0.1), None, 0.1, 30, observe, ramp)
    # The fluid soon gains speed as a rigid body does, and lags by ρ α r (R² − r²) / 8η.
    assert_close(torques[-1], -2 * 1000 * np.pi / 2 * INNER**4 * HEIGHT, 1e-6)
    assert_close(speeds[-1], (6 - 1000 * 2 * 0.75 * INNER**2 / 0.8) * INNER / 2, 1e-6)


@pytest.mark.slow
def test_a_swirling_inflow_on_a_gmsh_mesh_keeps_its_angular_momentum():
    mesh = jf.read_mesh(Path(__file__).parents[2] / "examples" / "capillary.msh")
    inflow = jf.Velocity(lambda x: jnp.array([1e-3, 0, 2 * x[1]]))
    conditions = {"inlet": inflow, "outlet": jf.Traction(0), "axis": jf.Slip()}
    flow = jf.Flow(mesh, conditions | {"walls": jf.Rotating(2)}, 0, axisymmetric=True, swirl=True)
    field = flow.solve(jf.Carreau(1e4, 0, 1, 0.35)).velocity_field
    assert_close(field.array[:, 2], 2 * field.space.positions()[:, 1], 1e-8)


@pytest.mark.slow
def test_between_smooth_walls_there_is_no_mean_spin_and_a_net_torque_is_an_error():
    mesh = jf.box((2, 2), (0, 1), (1, 2)).revolved()
    smooth = dict.fromkeys(mesh.boundary_names, jf.Slip())

    def solve(offset):
        force = jax.tree_util.Partial(lambda a, x: jnp.array([0, 0, (x[0] - a) * x[1]]), offset)
        return jf.Flow(mesh, smooth, 0, 3, force, swirl=True).solve(jf.Newtonian(1))

    velocity = solve(0.5).velocity(mesh.locate([[0, 1.5], [1, 2]]))
    assert_close(velocity[:, 2], [-1.5 / 24, 2 / 24], 1e-9)
    with pytest.raises(Exception, match="net force and torque must be zero"):
        solve(0.0)


@pytest.mark.slow
def test_a_cylinder_from_gmsh_turns_about_its_centre():
    mesh, centre = jf.read_mesh(Path(__file__).parents[1] / "data" / "dfg_quad9.msh"), (0.2, 0.2)
    walls = dict.fromkeys(("inlet", "outlet", "walls"), jf.NoSlip())
    flow = jf.Flow(mesh, walls | {"cylinder": jf.Rotating(2, about=centre)}, 0)
    solution = flow.solve(jf.Newtonian(1.0))
    assert_close(solution.velocity(mesh.locate([[0.25, 0.2]])), [[0, 0.1]], 1e-6)
    assert_close(solution.dissipation(), -2 * solution.torque("cylinder", centre), 1e-8)
    moved = lambda about: flow.solve(jf.Newtonian(1.0), {"cylinder": jf.Rotating(2, about)})
    with pytest.raises(Exception, match="Rotating wall is not round"):
        jax.block_until_ready(jax.jit(moved)(jnp.array([0.21, 0.2])).converged)


@pytest.mark.slow
def test_a_closed_pipe_turns_as_a_rigid_body():
    mesh = jf.pipe(1.0, 1.0).transform(lambda x: x[::-1] + jnp.array([0, 2, 0]), 2)
    wall = jf.Rotating([3, 0, 0], about=[7, 2, 0])
    solution = jf.Flow(mesh, dict.fromkeys(mesh.boundary_names, wall), 0).solve(jf.Newtonian(1))
    assert_close(solution.velocity(mesh.locate([[0.5, 2.5, 0]])), [[0, 0, 1.5]], 1e-8)


def test_a_wall_that_is_not_round_cannot_rotate():
    box, at_rest = jf.box((2, 2), -1, 1).name_boundary("all", lambda x: x[0] < 2), jf.NoSlip()
    for wall in jf.Rotating(1), jf.WallSlip(1, 1, velocity=jf.Rotating(1)):
        with pytest.raises(ValueError, match=r"'all' is Rotating, but is not round .* the origin"):
            jf.Flow(box, {"all": wall})
    polygon = jf.cylinder_channel().transform(lambda x: x, 1)
    others = dict.fromkeys(("inlet", "outlet", "walls"), at_rest)
    assert jf.Flow(polygon, others | {"cylinder": jf.Rotating(1, [0.2, 0.2])}).num_unknowns
    with pytest.raises(ValueError, match=r"not round about its axis through \[0.2, 0.3\]"):
        jf.Flow(polygon, others | {"cylinder": jf.Rotating(1, [0.2, 0.3])})


@pytest.mark.parametrize(
    ("options", "wall", "message"),
    [
        ({"swirl": True}, jf.NoSlip(), "Add axisymmetric=True"),
        ({"axisymmetric": True}, jf.Rotating(1), "needs swirl=True"),
        ({"axisymmetric": True, "swirl": True}, jf.Rotating(1, [0, 1]), "Leave out `about`"),
        ({"axisymmetric": True, "swirl": True}, jf.Rotating([1, 0, 0]), "must be one number"),
        ({"axisymmetric": True, "swirl": True}, jf.Velocity([1, 0]), r"shape \(3,\), not \(2,\)"),
    ],
)
def test_mistakes_are_named(options, wall, message):
    with pytest.raises(ValueError, match=message):
        jf.Flow(jf.box((1, 1), 1, 2), ENDS | {"ymin": wall, "ymax": jf.NoSlip()}, **options)

"""Slow flows under a weight that exceeds their own stresses by many orders."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import DATA, assert_close, everywhere

import jaxfem as jf

pytestmark = [pytest.mark.slow, pytest.mark.unoptimised]
WATER, WEIGHT = jf.Newtonian(1e-3), 9810.0


@pytest.mark.parametrize(
    ("x64", "lid", "rtol"),
    [(True, 1e-6, 1e-7), (False, 1e-3, 1e-3)],
)
def test_gravity_changes_only_the_pressure_in_a_cavity(x64, lid, rtol):
    with jax.enable_x64(x64):
        mesh = jf.box((8, 8), upper=0.1)
        conditions = everywhere(mesh, jf.NoSlip()) | {"ymax": jf.Velocity([lid, 0])}
        flows = (jf.Flow(mesh, conditions, 1000, body_force=[0, -g]) for g in (0, WEIGHT))
        light, heavy = (flow.solve(jf.Newtonian(1e-3)) for flow in flows)
        probes = mesh.locate([[0.03, 0.07]])
        assert_close(heavy.velocity(probes), light.velocity(probes), rtol)
        assert_close(heavy.force("ymax")[0], light.force("ymax")[0], rtol)
        assert_close(heavy.pressure(probes) - light.pressure(probes), -0.02 * WEIGHT, rtol)
        assert_close(heavy.force("ymin")[1], -0.05 * WEIGHT * 0.1, 10 * rtol)


def test_water_at_rest_buoys_a_cylinder_whichever_way_it_is_pulled():
    mesh, centre = jf.read_mesh(DATA / "dfg_quad9.msh"), np.array([0.2, 0.2])
    probes = mesh.locate([[0.15, 0.2], [1.0, 0.3]])

    def buoyancy(force):
        column = lambda x: 1e5 + force @ x
        conditions = everywhere(mesh, jf.Slip()) | {
            "inlet": jf.NoSlip(),
            "outlet": jf.Pressure(column),
        }
        at_rest = jf.Flow(mesh, conditions, 1000, body_force=lambda x: force).solve(WATER)
        results = (
            at_rest.pressure(probes),
            at_rest.velocity(probes),
            at_rest.torque("cylinder", centre),
        )
        return at_rest.force("cylinder"), (at_rest.force("cylinder"), *results)

    force, area = WEIGHT * np.array([0.6, -0.8]), np.pi * 0.05**2
    slope, (lift, pressure, velocity, torque) = jax.jit(jax.jacrev(buoyancy, has_aux=True))(force)
    assert_close(lift, -area * force, 1e-3)
    assert_close(slope, -area * np.eye(2), 1e-3)
    assert_close(pressure, 1e5 + np.array([[0.15, 0.2], [1.0, 0.3]]) @ force, 1e-12)
    assert abs(velocity).max() < 1e-9 and abs(torque) < 1e-4 * 0.05 * area * WEIGHT


def test_a_film_runs_down_the_slightest_slope_and_settles_there():
    mesh = jf.box((2, 4), upper=(0.01, 0.001), periodic=[0])
    conditions = {"ymin": jf.NoSlip(), "ymax": jf.Slip()}
    flow = jf.Flow(mesh, conditions, 1000, body_force=WEIGHT * jnp.array([1e-12, -1]))
    probes = mesh.locate([[0.002, 0.001]])
    for solution in flow.solve(WATER), flow.evolve(WATER, None, 1e3, 6)[0]:
        assert_close(solution.velocity(probes)[0, 0], 1e-12 * WEIGHT * 0.001**2 / 2e-3, 1e-7)
        assert_close(solution.pressure(probes), -WEIGHT * 0.0005, 1e-9)


@pytest.mark.parametrize(("x64", "name"), [(True, "multigrid"), (False, "direct")])
def test_a_stratified_cavity_flows_as_without_gravity_or_is_refused_in_float32(x64, name):
    def velocity(weight):
        force = jax.tree_util.Partial(lambda g, x: jnp.array([0, -g * (1.5 - 10 * x[1])]), weight)
        flow = jf.Flow(mesh, conditions, 1000, body_force=force, preconditioner=name)
        return flow.solve(jf.Newtonian(1e-3)).velocity(mesh.locate([[0.03, 0.07]]))

    with jax.enable_x64(x64):
        mesh = jf.box((8, 8), upper=0.1)
        conditions = everywhere(mesh, jf.NoSlip()) | {"ymax": jf.Velocity([1e-6, 0])}
        if x64:
            assert_close(velocity(WEIGHT), velocity(0.0), 1e-3)
        else:
            with pytest.raises(RuntimeError, match="float64"):
                velocity(WEIGHT)

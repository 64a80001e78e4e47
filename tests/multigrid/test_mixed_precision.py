"""A cycle in float32 gives the digits of float64, or an error that names the precision."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import DATA, assert_close, everywhere

import jaxfem as jf

pytestmark = [pytest.mark.slow, pytest.mark.unoptimised]

MIXED = "multigrid_float32"


def driven(mesh, drop, preconditioner, density=0):
    ends = {"inlet": jf.Pressure(drop), "outlet": jf.Pressure(0.0)}
    conditions = everywhere(mesh, jf.NoSlip()) | ends
    return jf.Flow(mesh, conditions, density, preconditioner=preconditioner)


def test_the_cycle_is_in_float32_and_its_result_in_float64(backend, monkeypatch):
    """−k Δu = 1 between two walls peaks at 1 / 8k."""
    cycle, seen = jf._multigrid.multigrid.v_cycle, set()

    def noting(levels, coarse_solve, b):
        result = cycle(levels, coarse_solve, b)
        seen.update(each.dtype.name for each in jax.tree.leaves(result))
        return result

    monkeypatch.setattr(jf._multigrid.multigrid, "v_cycle", noting)
    space, walls = jf.Space(jf.box((4, 4)), 2), {"xmin": 0, "xmax": 0}
    op = jf.Operator(space, lambda u, grad_u, x, k: (-1.0, k * grad_u), backend=backend)
    peak = lambda k: jf.solve(op, k, walls, preconditioner=MIXED).value.max()
    value, slope = jax.jit(jax.value_and_grad(peak))(3.0)
    assert (value, slope) == pytest.approx((1 / 24, -1 / 72), 1e-9)
    assert seen == {"float32"}


def test_a_batch_of_blood_flows_and_their_gradients_on_a_mesh_from_gmsh(many_levels):
    mesh = jf.read_mesh(DATA / "dfg_quad9.msh").transform(lambda x: 1e-2 * x)

    def rate(n, flow):
        return flow.solve(jf.Carreau(0.056, 0.0035, 3.3, n)).flow_rate("outlet")

    batch = jax.jit(jax.vmap(jax.value_and_grad(rate), (0, None)))
    mixed, direct = (
        batch(np.array([0.36, 0.8]), driven(mesh, 5.0, name, 1060)) for name in (MIXED, "direct")
    )
    for pair in zip(mixed, direct, strict=True):
        assert_close(*pair, 1e-8)


def test_an_enclosed_flow_takes_hardly_more_iterations():
    mesh = jf.box((6, 6)).refine().refine()
    lid = jf.Velocity(lambda x: jnp.array([16 * (x[0] * (1 - x[0])) ** 2, 0]))
    conditions, law = everywhere(mesh, jf.NoSlip()) | {"ymax": lid}, jf.Carreau(1.0, 0.05, 2.0, 0.5)
    mixed, double = (
        jf.Flow(mesh, conditions, 0, preconditioner=name).solve(law)
        for name in (MIXED, "multigrid")
    )
    assert_close(mixed.force("ymax"), double.force("ymax"), 1e-8)
    assert mixed.iterations <= 1.2 * double.iterations


def test_from_a_capillary_to_the_mantle_and_not_in_map_coordinates():
    channel = jf.box((12, 6), upper=(2, 1))

    def rate(size, viscosity, drop, origin=0.0):
        mesh = channel.transform(lambda x: size * x + origin)
        ends = {"xmin": jf.Pressure(drop), "xmax": jf.Pressure(0.0)}
        flow = jf.Flow(mesh, everywhere(mesh, jf.NoSlip()) | ends, 0, preconditioner=MIXED)
        return flow.solve(jf.Newtonian(viscosity)).flow_rate("xmax")

    for size, viscosity, drop in (1e-6, 1e-3, 1e2), (1e6, 1e21, 1e8):
        exact = drop * size**2 / (24 * viscosity)
        assert rate(size, viscosity, drop) / exact == pytest.approx(1, 1e-8)
    with pytest.raises(Exception, match="A cycle in float32 may be too coarse"):
        rate(0.1, 1.0, 1.0, origin=5e6)

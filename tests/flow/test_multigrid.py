import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close, everywhere

import jaxfem as jf
from jaxfem._flow.preconditioner import BlockMultigrid
from jaxfem._solvers.direct import Direct

LAW = jf.Carreau(1.0, 0.05, 2.0, 0.5)
DRIVEN = {"inlet": jf.Pressure(10.0), "outlet": jf.Pressure(0.0), "walls": jf.NoSlip()}


def cavity(mesh, preconditioner):
    lid = jf.Velocity(lambda x: jnp.array([16 * (x[0] * (1 - x[0])) ** 2, 0]))
    conditions = everywhere(mesh, jf.NoSlip()) | {"ymax": lid}
    return jf.Flow(mesh, conditions, density=1, preconditioner=preconditioner)


def test_value_and_gradient_agree_with_the_direct_solve():
    mesh = jf.box((8, 8)).refine(lambda x: x[1] > 0.7)
    drag = jax.jit(jax.value_and_grad(lambda law, flow: flow.solve(law).force("ymax")[0]))
    assert_close(*(drag(LAW, cavity(mesh, name)) for name in ("multigrid", "direct")), 1e-8)


@pytest.mark.slow
def test_iterations_do_not_grow_with_refinement():
    mesh = jf.box((4, 4)).refine().refine()
    coarse, fine = (cavity(m, "multigrid").solve(LAW) for m in (mesh, mesh.refine().refine()))
    assert fine.iterations / fine.steps < 1.3 * coarse.iterations / coarse.steps < 30


@pytest.mark.slow
def test_a_round_pipe_has_its_flow_rate():
    solution = jf.Flow(jf.pipe(0.5, 1, level=1), DRIVEN, preconditioner="multigrid").solve(LAW)
    assert solution.flow_rate("outlet") == pytest.approx(0.7687870584, 1e-4)


@pytest.mark.slow
def test_openings_askew_to_the_axes():
    turn = np.array([[0.8, -0.6], [0.6, 0.8]])
    mesh = jf.box((16, 16)).transform(lambda x: turn @ x)
    conditions = everywhere(mesh, jf.NoSlip()) | {"xmin": jf.Pressure(12), "xmax": jf.Pressure(0)}
    solution = jf.Flow(mesh, conditions, 0, preconditioner="multigrid").solve(jf.Newtonian(1))
    assert solution.flow_rate("xmax") == pytest.approx(1, 1e-8)


def test_auto_takes_multigrid_where_lu_is_too_large():
    chosen = [type(jf.Flow(jf.pipe(0.5, 2, level), DRIVEN).preconditioner) for level in (0, 2)]
    assert chosen == [Direct, BlockMultigrid]

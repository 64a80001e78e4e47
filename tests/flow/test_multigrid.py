import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import assert_close, everywhere

import jaxfem as jf

LAW = jf.Carreau(1.0, 0.05, 2.0, 0.5)
PIPE_RATE, CHANNEL_RATE = 0.7687870584, 3.937138004  # for LAW and a pressure gradient of 10
DRIVEN = {"inlet": jf.Pressure(10.0), "outlet": jf.Pressure(0.0), "walls": jf.NoSlip()}
LID = jf.Velocity(lambda x: jnp.array([16 * (x[0] * (1 - x[0])) ** 2, 0]))


def cavity(mesh, name, density=1):
    conditions = everywhere(mesh, jf.NoSlip()) | {"ymax": LID}
    return jf.Flow(mesh, conditions, density, preconditioner=name)


def channel(mesh, drop, **replaced):
    ends = {"xmin": jf.Pressure(drop), "xmax": jf.Pressure(0)}
    return everywhere(mesh, jf.NoSlip()) | ends | replaced


@jax.jit
def rate_and_slope(law, flow):
    """Scaling both viscosities and the relaxation time by s scales creeping flow by 1/s."""

    def rate(s):
        scaled = jf.Carreau(s * law.eta_0, s * law.eta_inf, s * law.relaxation_time, law.n)
        solution = flow.solve(scaled)
        return solution.flow_rate("xmax"), solution.iterations / solution.steps

    (value, iterations), slope = jax.value_and_grad(rate, has_aux=True)(1.0)
    return value, slope, iterations


@pytest.mark.slow
@pytest.mark.unoptimised
def test_a_channel_askew_with_hanging_nodes_and_a_wall_that_slips(backend):
    turn = np.array([[0.8, -0.6], [0.6, 0.8]])
    mesh = jf.box((6, 3), upper=(1, 0.5)).refine(lambda x: x[0] < 0.3).transform(lambda x: turn @ x)
    conditions = channel(mesh, 10, ymin=jf.Slip())
    flow = jf.Flow(mesh, conditions, 0, preconditioner="multigrid", backend=backend)
    solution = flow.solve(jf.Newtonian(1))
    assert solution.flow_rate("xmax") == pytest.approx(10 / 24, 1e-8)
    assert solution.iterations <= 22


@pytest.mark.slow
@pytest.mark.unoptimised
def test_value_and_gradient_agree_with_the_direct_solve(many_levels):
    mesh = jf.box((8, 8)).refine(lambda x: x[1] > 0.8)
    drag = jax.vmap(
        jax.value_and_grad(lambda law, flow: flow.solve(law).force("ymax")[0]), (0, None)
    )
    laws = jax.tree.map(lambda *x: jnp.stack(x), LAW, jf.Carreau(0.05, 0.005, 2.0, 0.3))
    assert_close(*(jax.jit(drag)(laws, cavity(mesh, name)) for name in ("vanka", "direct")), 1e-8)


@pytest.mark.slow
def test_iterations_do_not_grow_with_refinement():
    mesh = jf.box((6, 6)).refine().refine()
    coarse, fine = (cavity(m, "multigrid", 0).solve(LAW) for m in (mesh, mesh.refine().refine()))
    assert fine.iterations / fine.steps < 1.3 * coarse.iterations / coarse.steps < 8


@pytest.mark.slow
def test_nor_do_they_on_stretched_cells(many_levels):
    mesh = jf.box((2, 5)).refine().refine().refine()
    solve = lambda m: jf.Flow(m, channel(m, 10), 0, preconditioner="multigrid").solve(LAW)
    coarse, fine = solve(mesh), solve(mesh.refine().refine())
    assert fine.flow_rate("xmax") == pytest.approx(CHANNEL_RATE, 1e-6)
    assert fine.iterations / fine.steps < 1.3 * coarse.iterations / coarse.steps < 8


@pytest.mark.slow
@pytest.mark.unoptimised
def test_a_round_pipe_has_its_flow_rate():
    mesh = jf.pipe(0.5, 0.5, level=1)
    solution = jf.Flow(mesh, DRIVEN | {"inlet": jf.Pressure(5)}, preconditioner="vanka").solve(LAW)
    assert solution.flow_rate("outlet") == pytest.approx(PIPE_RATE, 1e-4)


@pytest.mark.slow
def test_an_imported_pipe_without_a_hierarchy(corpus):
    mesh = jf.read_mesh(corpus / "meshes/public/nek_pipe_hex27_v22_binary.msh")
    conditions = {"Inlet": jf.Pressure(70), "Outlet": jf.Pressure(0), "Wall": jf.NoSlip()}
    solution = jf.Flow(mesh, conditions, 0, preconditioner="multigrid").solve(LAW)
    assert solution.flow_rate("Outlet") == pytest.approx(PIPE_RATE, 1e-3)
    assert solution.iterations < 15 * solution.steps


@pytest.mark.slow
@pytest.mark.unoptimised
def test_cells_stretched_fifty_times():
    mesh = jf.box((16, 16), upper=(50, 1))
    flow = jf.Flow(mesh, channel(mesh, 500), 0, preconditioner="multigrid")
    rate, slope, iterations = rate_and_slope(LAW, flow)
    assert rate == pytest.approx(CHANNEL_RATE, 1e-4)
    assert slope == pytest.approx(-float(rate), 1e-7)
    assert iterations < 10


@pytest.mark.slow
@pytest.mark.unoptimised
def test_around_an_axis_in_float32():
    mesh = jf.box((64, 12), upper=(4, 0.5))
    mesh = jf.Mesh(mesh.nodes.astype(np.float32), 1, mesh._topology)
    conditions = channel(mesh, 40, ymin=jf.Slip())
    flow = jf.Flow(mesh, conditions, axisymmetric=True, preconditioner="jacobi")
    solution = flow.solve(LAW)
    assert solution._fields[0].dtype == np.float32
    assert solution.flow_rate("xmax") == pytest.approx(PIPE_RATE, 1e-3)
    assert solution.iterations < 15 * solution.steps


@pytest.mark.slow
@pytest.mark.unoptimised
@pytest.mark.parametrize(
    ("cells", "upper"),
    [
        ((32, 32), (24, 1)),
        ((16, 16), (1000, 1)),
        ((5, 5, 5), (20, 20, 1)),
        ((4, 4, 4), (1000, 30, 1)),
        ((200, 2, 2), (100, 1, 1)),
    ],
)
def test_stokes_flow_on_stretched_cells_and_in_long_ducts_however_turned(cells, upper):
    dim = len(cells)
    turn = Rotation.from_rotvec([0.3 * (dim - 2), 0.5 * (dim - 2), 0.6]).as_matrix()[:dim, :dim]
    mesh = jf.box(cells, upper=upper).transform(lambda x: turn @ x)
    sides = dict.fromkeys(["ymin", "ymax"] * (dim - 2), jf.Slip())
    flow = jf.Flow(mesh, channel(mesh, 12, **sides), 0, preconditioner="multigrid")
    solution = flow.solve(jf.Newtonian(1), rtol=1e-8)
    assert solution.flow_rate("xmax") == pytest.approx(np.prod(upper[1:]) / upper[0], 1e-5)
    assert solution.iterations <= 60


@pytest.mark.gpu
def test_no_callback_runs_on_the_way_to_a_gradient():
    drag = lambda law, flow: flow.solve(law, throw=False).force("ymax")[0]
    text = jax.jit(jax.grad(drag)).lower(LAW, cavity(jf.box((32, 32)), "multigrid")).as_text()
    assert "mosaic_gpu" in text and "callback" not in text


@pytest.mark.slow
@pytest.mark.unoptimised
def test_distorted_cells_are_smoothed_harder_where_convection_is_weak(many_levels):
    inflow = jf.Velocity(lambda x: jnp.array([1.2 * x[1] * (0.41 - x[1]) / 0.41**2, 0.0]))
    ends = {"inlet": inflow, "outlet": jf.Pressure(0.0)}
    mesh = jf.cylinder_channel(1)
    flow = jf.Flow(mesh, everywhere(mesh, jf.NoSlip()) | ends, preconditioner="jacobi")
    slow, fast = (flow.solve(jf.Newtonian(eta)).iterations for eta in (1e-2, 1e-3))
    assert slow <= 26 and fast <= 80  # one polynomial for both takes 40, or diverges

"""Flows on several devices, against the same on one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from communication import collectives, memory_per_device
from support import assert_close, scrambled, with_hanging_nodes

import jaxfem as jf

LAW = jf.Carreau(0.1, 0.01, 1.0, 0.5)

pytestmark = [pytest.mark.slow, pytest.mark.unoptimised, pytest.mark.usefixtures("many_levels")]


def assert_alike(actual, expected):
    """Each is (gradient, (iterations, results))."""
    (iterations, results), (count, truths) = actual[1], expected[1]
    assert abs(iterations - count) <= 0.2 * count
    leaves = jax.tree.leaves((actual[0], results)), jax.tree.leaves((expected[0], truths))
    for pair in zip(*leaves, strict=True):
        assert_close(*pair, 1e-9)


def test_a_channel_with_every_condition_its_results_and_its_program(devices):
    mesh = jf.box((31, 17), 0, (2, 1)).refine(lambda x: x[0] + x[1] < 0.7)
    assert mesh.num_cells % 8
    probes, on_wall = mesh.locate([[0.3, 0.2], [1, 0.5], [2, 0]]), mesh.locate([[0.7, 1]])
    walls = {"ymin": jf.Slip(), "ymax": jf.NoSlip()}
    conditions = {"xmin": jf.FlowRate(0.5), "xmax": jf.Pressure(lambda x: 1 + x[1]), **walls}

    def drag(law, flow):
        s = flow.solve(law, rtol=1e-12)
        at_probes = s.velocity(probes), s.pressure(probes), s.viscosity(probes)
        results = at_probes, s.wall_shear_stress("ymax", on_wall), s.flow_rate("xmax")
        return s.force("ymax")[0], (s.iterations, results)

    def run(devices):
        flow = jf.Flow(
            mesh, conditions, 1, 2, None, False, "jacobi", devices, streamline_diffusion=1
        )
        compiled = jax.jit(jax.grad(drag, has_aux=True)).lower(LAW, flow).compile()
        return compiled(LAW, flow), compiled, flow.num_unknowns

    (split, program, count), (whole, plain, expected) = run(devices(8)), run(None)
    assert_alike(split, whole)
    assert count == expected
    sent = collectives(program)
    *vectors, matrix = sorted(sent.pop("all-gather"))  # of the last level
    assert max(vectors) < 8 * mesh.num_cells and matrix < 8 * 200**2
    assert set(sent) == {"collective-permute", "all-reduce"}
    assert memory_per_device(program) < 1.6 / 8 * memory_per_device(plain)


def test_an_enclosed_flow_by_patches_differentiated_by_its_shape(devices):
    mesh = with_hanging_nodes(scrambled((9, 8), jitter=0.2), 1)
    probes = mesh.locate([[0.3, 0.2], [0.8, 0.5]])

    def swirl(bulge, devices):
        moved = mesh.transform(lambda x: x * (1 + bulge * x[::-1]))
        stir = lambda x: jnp.array([x[1] ** 2, -x[0]])
        flow = jf.Flow(moved, {"all": jf.NoSlip()}, 1, 2, stir, False, "vanka", devices)
        solution = flow.solve(LAW, rtol=1e-12)
        return solution.vorticity(probes)[0], (solution.iterations, solution.pressure(probes))

    run = lambda devices: jax.jit(jax.grad(lambda b: swirl(b, devices), has_aux=True))(0.2)
    assert_alike(run(devices(3)), run(None))


def test_a_pulse_in_a_pipe_and_its_gradient(devices):
    mesh = jf.box((7, 3), 0, (2, 0.5))
    probes = mesh.locate([[1, 0.1]])
    ends = {"xmin": jf.Pressure(1), "xmax": jf.Pressure(0)}
    conditions = {**ends, "ymin": jf.Slip(), "ymax": jf.NoSlip()}

    def volume(law, flow):
        observe = lambda s: (s.flow_rate("xmax"), s.velocity(probes))
        pulse = lambda t: {"xmin": jf.Pressure(1 + jnp.sin(t))}
        start = lambda x: jnp.array([0.25 - x[1] ** 2, 0])
        end, observed = flow.evolve(law, start, 0.2, 4, observe, pulse, rtol=1e-12)
        return observed[0].sum(), (end.iterations, observed)

    def run(devices):
        flow = jf.Flow(mesh, conditions, axisymmetric=True, devices=devices)
        return jax.jit(jax.grad(volume, has_aux=True))(LAW, flow)

    assert_alike(run(devices(2)), run(None))


def test_a_fit_in_3d():
    mesh = jf.box((5, 3, 3), 0, (2, 1, 1))
    sides = dict.fromkeys(["ymin", "ymax"], jf.Slip()) | dict.fromkeys(
        ["zmin", "zmax"], jf.NoSlip()
    )
    conditions = {"xmin": jf.Pressure(2), "xmax": jf.Pressure(0), **sides}
    flow = jf.Flow(mesh, conditions, 0, preconditioner="multigrid", devices=jax.devices()[:2])
    z = np.array([0.2, 0.5])
    probes = mesh.locate(np.c_[z, z, z])
    speeds = lambda law: flow.solve(law).velocity(probes)[:, 0]
    result = jf.fit(speeds, jf.Newtonian(1.0), z * (1 - z) / (2 * 0.3), 1e-3)
    assert result.params.eta == pytest.approx(0.3, rel=1e-7)

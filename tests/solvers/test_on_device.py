"""Solves that fall back, run as a batch, and need no host."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import DATA, assert_close, everywhere

import jaxfem as jf
from jaxfem._multigrid import choose_preconditioner
from jaxfem._multigrid.multigrid import Multigrid

pytestmark = pytest.mark.unoptimised


def waves(u, grad_u, x, k):
    """With u = 0 on the boundary of the unit square, x (1 − x) y (1 − y) / k solves it."""
    bumps = x * (1 - x)
    return -(k**2) * u - (2 * bumps.sum() - k**2 * bumps.prod()) / k, grad_u


@pytest.mark.slow
def test_where_multigrid_stalls_a_factorisation_takes_over(many_levels):
    space = jf.Space(jf.box((40, 40)), 2)
    op, walls = jf.Operator(space, waves), everywhere(space.mesh, 0)
    assert type(choose_preconditioner("auto", jf.Helmholtz(space))) is Multigrid
    assert not jf.solve(op, 101.0, walls, throw=False, preconditioner="multigrid").converged

    def total(k):
        solution = jf.solve(op, k, walls, throw=False)
        return solution.value.sum(), solution.iterations

    k = np.array([1.0, 101.0, np.nan])
    (value, iterations), slope = jax.jit(jax.vmap(jax.value_and_grad(total, has_aux=True)))(k)
    bump = space.interpolate(lambda x: (x * (1 - x)).prod()).sum()
    np.testing.assert_allclose(value, bump / k, 1e-7)
    np.testing.assert_allclose(slope, -bump / k**2, 1e-6)
    assert iterations[0] < 15 < iterations[1] < 200


@pytest.mark.slow
def test_a_derivative_falls_back_although_its_value_did_not(many_levels):
    space = jf.Space(jf.box((40, 40)), 2)
    point = lambda u, grad_u, x, f: (-(101.0**2) * u - f, grad_u)
    op, walls = jf.Operator(space, point), everywhere(space.mesh, 0)
    at_rest, slope = jax.jvp(lambda f: jf.solve(op, f, walls).value, (0.0,), (1.0,))
    assert not at_rest.any()
    assert_close(slope, jf.solve(op, 1.0, walls, preconditioner="direct").value, 1e-7)


@pytest.mark.parametrize(
    "limits",
    [
        pytest.param({}, id="whole"),
        pytest.param({"batch_memory": 8e4, "memory": 2e4}, id="pieces", marks=pytest.mark.slow),
    ],
)
def test_each_member_of_a_batch_takes_its_own_steps_or_fails_alone(limits, device_with):
    """(1 + k u²) u′ is constant, and negative k leaves no solution."""
    device_with(**limits)
    space = jf.Space(jf.box(8 + len(limits)), 3)
    op = jf.Operator(space, lambda u, du, x, k: (0.0, (1 + k * u**2) * du))

    def flux(k):
        solution = jf.solve(op, k, {"xmin": 0.0, "xmax": 1.0}, throw=False)
        return op(solution.value, k)[space.boundary_nodes("xmax")].sum(), solution.steps

    k = np.array([0, 0.3, np.nan, 2, 1])
    (value, steps), slope = jax.jit(jax.vmap(jax.value_and_grad(flux, has_aux=True)))(k)
    np.testing.assert_allclose(value, 1 + k / 3, 1e-8)
    np.testing.assert_allclose(slope, 1 / 3 + 0 * k, 1e-7)
    assert steps[0] == 1 < steps[1] <= steps[3]


def test_the_directions_of_a_jacobian_share_one_factorisation_and_one_loop():
    space = jf.Space(jf.box(4), 2)
    op = jf.Operator(space, lambda u, du, x, k: (-k[0] - k[1] * x[0], k[2] * du))
    field = lambda k: jf.solve(op, k, {"xmin": 0.0}, throw=False).value
    text = jax.jit(jax.jacfwd(field)).lower(jnp.ones(3)).as_text()
    assert len(re.findall(r"custom_call @\w*getrf", text)) == 1
    assert f"3x30x{space.size}xf64" in text  # the Krylov vectors of all three


@pytest.mark.slow
@pytest.mark.parametrize("preconditioner", ["direct", "multigrid"])
def test_a_solve_that_does_not_throw_can_be_exported(preconditioner):
    ends = {"inlet": jf.FlowRate(0.082), "outlet": jf.Pressure(0.0)}
    mesh = jf.read_mesh(DATA / "dfg_quad9.msh")
    conditions = everywhere(mesh, jf.NoSlip()) | ends
    flow = jf.Flow(mesh, conditions, preconditioner=preconditioner, backend="xla")
    drag = lambda eta: flow.solve(jf.Newtonian(eta), throw=False).force("cylinder")[0]
    exported = jax.export.export(jax.jit(jax.value_and_grad(drag)))(1e-3)
    assert "callback" not in exported.mlir_module()
    value, slope = exported.call(1e-3)
    assert value / (0.5 * 0.2**2 * 0.1) == pytest.approx(5.5795, 1e-2)  # Schäfer and Turek, 2D-1
    assert 0 < slope < value / 1e-3

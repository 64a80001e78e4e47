import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import DATA, assert_close, curved, everywhere, scrambled, with_hanging_nodes

import jaxfem as jf

slow = lambda *values: pytest.param(*values, marks=pytest.mark.slow)


def step_64(u, grad_u, x, _):
    return 10 * u / (0.05 + 2 * x @ x) - 1, grad_u


@pytest.mark.parametrize(
    ("cells", "refinements", "norm"),
    [
        slow(2, 0, "0.0205439"),
        slow(8, 0, "0.0205261"),
        slow(2, 3, "0.0205261"),
        slow(32, 0, "0.0205261"),
    ],
)
@pytest.mark.unoptimised
def test_step_64_has_its_norms_in_ten_iterations(cells, refinements, norm):
    mesh = jf.box([cells] * 3)
    for _ in range(refinements):
        mesh = mesh.refine()
    space = jf.Space(mesh, 3)
    op, walls = jf.Operator(space, step_64), everywhere(mesh, 0)
    solution = jf.solve(op, None, walls, rtol=1e-10, preconditioner="multigrid")
    assert f"{space.integrate(lambda u, du, x: u**2, solution.value) ** 0.5:.6g}" == norm
    assert solution.iterations <= 10


def heat(u, grad_u, x, _):
    return -jnp.ones_like(u), grad_u


def inclusion(u, grad_u, x, _):
    return -1.0, jnp.where(abs(x - 0.5).max() < 0.25, 1e4, 1) * grad_u


def elastic(u, grad_u, x, _):
    return -jnp.ones(2), grad_u + grad_u.T + jnp.trace(grad_u) * jnp.eye(2)


CASES = {
    "imported": (lambda: jf.Space(jf.read_mesh(DATA / "dfg_quad9.msh"), 2), heat, "cg", 14),
    "hanging": (lambda: jf.Space(with_hanging_nodes(scrambled((20, 20))), 2), heat, "cg", 14),
    "degree 1": (lambda: jf.Space(curved((12, 12)).refine().refine(), 1), heat, "fgmres", 8),
    "degree 8": (lambda: jf.Space(curved((5, 5)), 8), heat, "fgmres", 12),
    "jump": (lambda: jf.Space(jf.box((32, 32)), 2), inclusion, "fgmres", 14),
    "elastic": (lambda: jf.Space(curved((24, 24)), 2, 2), elastic, "cg", 16),
    "stretched": (lambda: jf.Space(jf.box((24, 24), upper=(300, 1)), 2), heat, "fgmres", 14),
    "hanging 3D": (lambda: jf.Space(with_hanging_nodes(scrambled((6, 6, 6))), 2), heat, "cg", 14),
}


@pytest.mark.parametrize("name", ["imported", *map(slow, list(CASES)[1:])])
@pytest.mark.unoptimised
def test_few_iterations_solve_the_equations(name, many_levels):
    build, point, method, limit = CASES[name]
    op = jf.Operator(build(), point)
    walls = everywhere(op.space.mesh, 0)
    solution = jf.solve(op, None, walls, preconditioner="multigrid", method=method)
    assert solution.iterations <= limit
    residual = np.array(op(solution.value))
    residual[np.concatenate([op.space.boundary_nodes(name) for name in walls])] = 0
    assert np.linalg.norm(residual) < 1e-8 * np.linalg.norm(op(None))


@pytest.mark.slow
@pytest.mark.unoptimised
def test_multigrid_runs_on_the_pallas_kernel_under_vmap_and_grad(backend):
    space = jf.Space(jf.box((4, 4)), 2)
    op = jf.Operator(space, lambda u, du, x, k: (-1.0, k * du), backend=backend)

    def peak(k):
        return jf.solve(op, k, {"xmin": 0, "xmax": 0}, preconditioner="multigrid").value.max()

    k = np.array([1.0, 2.0])
    assert_close(
        jax.jit(jax.vmap(jax.value_and_grad(peak)))(k), [1 / (8 * k), -1 / (8 * k**2)], 1e-9
    )

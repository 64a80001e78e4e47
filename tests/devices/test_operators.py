"""Operators and solves on several devices, against the same on one."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from communication import bytes_moved, collectives, memory_per_device
from jax._src import dispatch
from support import DATA, assert_close, everywhere, scrambled, with_hanging_nodes

import jaxfem as jf
from jaxfem._kernels.machine import gpu_obstacle

pytestmark = pytest.mark.unoptimised
slow = lambda *values: pytest.param(*values, marks=pytest.mark.slow)
whole = lambda space, u: jf.Field(space, u).whole().array


@functools.cache
def uneven_mesh():
    mesh = with_hanging_nodes(scrambled((7, 5), jitter=0.2))
    assert mesh.num_cells % 2 and mesh.num_cells % 3
    return mesh.name_boundary("left", lambda x: x[0] < 1e-9)


def mixed_point(u, grad_u, x, params):
    by_cell, by_point, field, number = params
    # The logarithm is NaN if padding is ever read.
    sources = u[0] * jnp.log(u[1]) * by_cell, u[1] ** 2 + by_point * field.value
    return sources, (number * grad_u[0], x * u[1])


def on_the_left(u, x, normal, params):
    by_cell, by_point, field, _ = params
    return normal * u[1] * by_cell * jnp.sqrt(1e-3 - x[0]), u[0] @ normal * field.value * by_point


def mixed_results(devices, backend="auto"):
    mesh = uneven_mesh()
    spaces = jf.Space(mesh, 2, 2, devices=devices), jf.Space(mesh, 1, None, True, devices)
    op = jf.Operator(spaces, mixed_point, boundary={"left": on_the_left}, backend=backend)

    @jax.jit
    def run(op, by_cell, probes):
        first, second = op._spaces
        u = first.interpolate(jnp.sin), second.interpolate(lambda x: 2 + x[0] * x[1])

        def params(by_cell, number):
            return (
                jf.PerCell(by_cell),
                jf.PerPoint(op.points.sum(2)),
                jf.Field(second, u[1]),
                number,
            )

        def squared(u, *values):
            residuals = op(u, params(*values))
            return sum((each**2).sum() for each in residuals), residuals

        (by_u, *gradients), residuals = jax.grad(squared, (0, 1, 2), has_aux=True)(u, by_cell, 2.0)
        fields = residuals, by_u, op.diagonal(u, params(by_cell, 2.0))
        at_probes = [
            space.evaluate(r, probes) for space, r in zip(op._spaces, residuals, strict=True)
        ]
        integral = first.integrate(lambda u, grad_u, x: grad_u, u[0])
        return (
            [list(map(whole, op._spaces, each)) for each in fields],
            gradients,
            at_probes,
            integral,
        )

    points = np.r_[np.random.default_rng(0).random((5, 2)), [[0, 0], [1, 1]]]
    return jax.tree.leaves(run(op, np.linspace(1, 2, mesh.num_cells), mesh.locate(points)))


on_one_device = functools.cache(lambda results, *arguments: results(None, *arguments))


@pytest.mark.parametrize("count", [1, 3, 8])
@pytest.mark.slow
def test_a_mixed_operator_with_every_kind_of_coefficient(devices, count):
    for pair in zip(mixed_results(devices(count)), on_one_device(mixed_results), strict=True):
        assert_close(*pair, 1e-12)


def test_the_gpu_kernel_runs_on_each_part(backend):
    def results(devices):
        space = jf.Space(uneven_mesh(), 2, 2, devices=devices)
        op = jf.StressHelmholtz(space, lambda x: 1 + x[0], backend=backend if devices else "xla")
        return jax.jit(lambda op: whole(op.space, op(op.space.interpolate(jnp.exp))))(op)

    assert_close(results(jax.devices()[:3]), results(None), 1e-12)


@pytest.mark.skipif(bool(gpu_obstacle()), reason="needs a later JAX")
def test_the_operator_lowers_for_eight_gpus():
    space = jf.Space(jf.box((4, 4, 3)), 2, 3, devices=jax.devices("cpu"))
    op = jf.StressHelmholtz(space, backend="pallas")
    traced = jax.jit(lambda op, u: op(u)).trace(op, jnp.zeros(space.shape))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "num_partitions = 8" in text and "mosaic_gpu" in text and "collective_permute" in text


@pytest.mark.slow
def test_burgers_and_its_matrix(devices):
    def results(devices):
        space = jf.Space(uneven_mesh(), 2, 2, devices=devices)
        burgers = jf.Burgers(space, jf.Carreau(1, 0.1, 2, 0.5), 1, 2, 1, 1, sd_delta=1, sd_nu=0.1)
        v, u = space.interpolate(jnp.cos), space.interpolate(jnp.exp)
        return [whole(space, each) for each in (burgers.apply(v, u), burgers.matrix(v) @ u)]

    assert_close(results(devices(3)), results(None), 1e-12)


def nonlinear(u, grad_u, x, k):
    return u**3 - 1 - x[0], (k + u**2) * grad_u


PROBLEMS = {
    "hanging": (lambda: with_hanging_nodes(scrambled((23, 19), jitter=0.2)), 2, "multigrid"),
    "imported": (lambda: jf.read_mesh(DATA / "dfg_quad9.msh"), 4, "multigrid"),
    "3D": (lambda: with_hanging_nodes(scrambled((7, 7, 7)), 1), 2, "multigrid"),
    "periodic": (lambda: jf.box((7, 5), periodic=[0]), 2, "direct"),
}


def solved(devices, name):
    build, degree, preconditioner = PROBLEMS[name]
    mesh = build()
    op = jf.Operator(jf.Space(mesh, degree, devices=devices), nonlinear)

    def total(values, op):
        k, level = values
        walls = everywhere(mesh, lambda x: level * x[0])
        solution = jf.solve(op, k, walls, 1e-12, preconditioner=preconditioner)
        return op.space.integrate(lambda u, *_: u**2, solution.value), solution

    gradients, solution = jax.jit(jax.grad(total, has_aux=True))((0.5, 0.3), op)
    padding = op.space._layout.padding
    assert not np.asarray(solution.value)[padding].any()
    return int(solution.iterations), whole(op.space, solution.value), *gradients


@pytest.mark.parametrize(
    ("name", "count"),
    [
        *[slow("hanging", count) for count in (1, 3)],
        slow("imported", 3),
        slow("3D", 8),
        ("periodic", 2),
    ],
)
def test_a_solve_and_its_gradient(devices, name, count):
    (iterations, *results), (expected, *truths) = (
        solved(devices(count), name),
        on_one_device(solved, name),
    )
    assert abs(iterations - expected) <= 0.2 * expected
    for pair in zip(results, truths, strict=True):
        assert_close(*pair, 1e-9)


@pytest.mark.slow
def test_a_free_constant_under_vmap_and_hessian(devices):
    mesh = uneven_mesh()
    source = lambda u, grad_u, x, k: (0.5 - x[0], k * grad_u)
    op, probes = jf.Operator(jf.Space(mesh, 3, devices=devices(3)), source), mesh.locate([[1, 0.3]])
    at_the_end = lambda k, op: op.space.evaluate(jf.solve(op, k).value, probes)[0]
    k = np.array([1.0, 2.0])
    curvatures = jax.jit(jax.vmap(jax.hessian(at_the_end), (0, None)))(k, op)
    assert_close(curvatures, 2 / (24 * k**3), 1e-9)  # from k u = x²/4 − x³/6 − 1/24


def test_a_failure_raises_and_the_devices_go_on(devices):
    space = jf.Space(jf.box(7), 2, devices=devices(3))
    op = jf.Operator(space, lambda u, grad_u, x, k: (-k * jnp.exp(u), grad_u))
    peak = lambda k: float(jf.solve(op, k, {"xmin": 0, "xmax": 0}).value.max())
    with pytest.raises(Exception, match="The solve failed"):
        peak(100.0)
    dispatch.runtime_tokens.clear()  # JAX 0.10 would raise the error again at exit
    assert peak(1.0) == pytest.approx(0.140539, abs=1e-5)  # Bratu's closed form


def test_bytes_exchanged_follow_the_surface():
    def compiled(cells):
        op = jf.Helmholtz(jf.Space(jf.box([cells] * 3), 2, devices=jax.devices("cpu")))
        u = op.space._devices.split(np.zeros(op.space.shape))
        return jax.jit(lambda op, u: op(u)).lower(op, u).compile()

    for cells in 4, 16:
        # Values come from at most three faces, three edges and a corner, and their sums go back.
        nodes = 3 * (cells + 1) ** 2 + 3 * (cells + 1) + 1
        assert bytes_moved(compiled(cells)) == {"collective-permute": 2 * nodes * 8}


@pytest.mark.slow
def test_multigrid_gathers_nothing_large_and_its_memory_falls(many_levels):
    mesh = jf.box([24] * 3)

    def compiled(count):
        op = jf.Helmholtz(jf.Space(mesh, 2, devices=jax.devices("cpu")[:count]), 1, 1)
        solve = functools.partial(jf.solve, preconditioner="multigrid")
        energy = lambda level, op: (solve(op, None, {"xmin": level}).value ** 2).sum()
        return jax.jit(jax.grad(energy)).lower(1.0, op).compile(), op.space.size // count

    (one, _), (eight, share) = compiled(1), compiled(8)
    assert max(map(max, collectives(eight).values())) < 8 * share
    assert memory_per_device(eight) < 1.3 / 8 * memory_per_device(one)


def test_a_parameter_may_be_a_result_from_the_devices(devices):
    space = jf.Space(jf.box((2, 2)), 1, devices=devices(2))
    u = space.interpolate(lambda x: x[0])
    op = jf.Operator(space, lambda u, grad_u, x, k: (k * u, k * grad_u))
    assert op(u, u.sum()).sum() == pytest.approx(4.5 / 2)

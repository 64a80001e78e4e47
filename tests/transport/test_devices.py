"""Several devices give one device's results, each from its own slab and its neighbours' faces."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from communication import bytes_moved, memory_per_device
from jax._src import dispatch

from jaxfem._kernels.machine import gpu_obstacle
from jaxfem.transport import FixedDensity, FixedFlux, Grid, Species, Transport, continuity

slow = functools.partial(pytest.param, marks=pytest.mark.slow)
needs_mosaic = pytest.mark.skipif(bool(gpu_obstacle()), reason=str(gpu_obstacle()))
pytestmark = pytest.mark.unoptimised


def random(*shape):
    return np.random.default_rng(shape).random(shape)


def assert_same(actual, expected, tolerance=1e-12):
    for a, e in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert np.isfinite(e).all()
        np.testing.assert_allclose(a, e, rtol=0, atol=tolerance * np.abs(e).max())


def with_gradient(function):
    def both(*arguments):
        result, pull_back = jax.vjp(function, *arguments)
        return result, pull_back(result)

    return jax.jit(both)


def electrolyte(cells, devices=None):
    """Build a problem that has every term, and values on the grid in every form."""
    dim = len(cells)
    boundaries = [
        FixedFlux(random(*cells) > 0.9, jnp.full(dim, 0.01)),
        FixedDensity(lambda x: x[-1] < 1, 0.5),
    ]
    return Transport(
        Grid(cells, 1.0),
        Species(0.05, 1, boundaries),
        velocity=0.2 * random(math.prod(cells), dim) - 0.1,
        potential=lambda x: 0.003 * jnp.sin(x.prod()),
        electric_field=jnp.full(dim, 1e-3),
        fixed_charge=1e4 * random(*cells),
        permittivity=3e7,
        devices=devices,
    )


@functools.cache
def stepped(cells, devices=None):
    run = with_gradient(lambda problem, rho: problem.evolve(rho, 0.5, 2, jnp.var))
    return run(electrolyte(cells, devices), random(*cells))


@pytest.mark.parametrize(
    ("count", "cells", "options"),
    [
        slow(2, (3, 4, 5), {"ghost_layers": 1}),  # cut along y
        (3, (7, 7, 7), {"region": np.s_[1:5, 2:3, 3:5]}),  # slabs of 3, 3 and 1 planes
        (8, (3, 2, 5), {}),  # cut along z, and three devices have nothing
    ],
)
def test_continuity_and_its_gradient(devices, count, cells, options):
    run = lambda **more: with_gradient(functools.partial(continuity, **options, **more))
    arguments = random(*cells), random(13, *cells)
    assert_same(run(devices=devices(count))(*arguments), run()(*arguments))


@pytest.mark.parametrize(
    ("count", "cells"),
    [
        (1, (11,)),
        (3, (11,)),
        slow(8, (4, 11)),  # along y: five slabs of 2 planes, one of 1, and two of none
    ],
)
def test_steps_and_their_gradients(devices, count, cells):
    assert_same(stepped(cells, tuple(devices(count))), stepped(cells))


def test_potential_in_three_dimensions(devices):
    solve = lambda on: electrolyte((4, 6, 5), on).electric_potential(random(4, 6, 5))
    assert_same(solve(devices(3)), solve(None))


def test_jvp_of_a_batch(devices):
    def run(on):
        def final(diffusivity, rho):
            problem = Transport(Grid([10], 1.0), Species(diffusivity), velocity=[0.2], devices=on)
            return problem.advance(rho, 1.0, 3)

        primals = jnp.array([0.1, 0.2]), random(2, 10)
        return jax.jit(lambda *primals: jax.jvp(jax.vmap(final), primals, primals))(*primals)

    assert_same(run(devices(3)), run(None))


@pytest.mark.parametrize("kernel", ["gpu_kernel", slow("tpu_kernel")])
def test_the_kernels_run_on_each_slab(request, kernel):
    rho, flux = random(7, 4, 5).astype(np.float32), random(13, 7, 4, 5).astype(np.float32)
    expected = continuity(rho, flux, backend="xla")
    actual = continuity(
        rho, flux, backend=request.getfixturevalue(kernel), devices=jax.devices()[:2]
    )
    assert_same(actual, expected, 16 * np.finfo(np.float32).eps)


@pytest.mark.parametrize(
    ("platform", "call"),
    [pytest.param("cuda", "mosaic_gpu", marks=needs_mosaic), slow("tpu", "tpu_custom_call")],
)
def test_the_kernels_lower_on_several_devices(devices, platform, call):
    problem = Transport(Grid((131, 20), 1), Species(0.1), backend="pallas", devices=devices(8))
    step = with_gradient(lambda rho: problem.advance(rho, 1, throw=False))
    traced = step.trace(jax.ShapeDtypeStruct((131, 20), np.float32))
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert call in text and "collective_permute" in text and "num_partitions = 8" in text


def compiled(function, *arguments):
    """The bytes that each device holds, and those in each kind of collective operation."""
    program = jax.jit(function).lower(*arguments).compile()
    return memory_per_device(program), bytes_moved(program)


def blank(*shape):
    return jax.ShapeDtypeStruct(shape, np.float64)


@pytest.mark.parametrize(("cells", "plane"), [((512, 6, 5), 6 * 5), ((7, 5, 64), 7 * 5)])
def test_continuity_sends_nine_planes(devices, cells, plane):
    update = functools.partial(continuity, devices=devices(8))
    _, moved = compiled(update, blank(*cells), blank(13, *cells))
    assert moved == {"collective-permute": 9 * plane * 8}


@pytest.mark.parametrize(("count", "cells"), [(8, (64, 24)), slow(2, (256, 24))])
def test_a_step_sends_two_planes_of_each_field(devices, count, cells):
    problem = Transport(
        Grid(cells, 1.0),
        Species(0.1),
        walls=lambda x: x[1] < 1,
        velocity=random(*cells, 2),
        devices=devices(count),
    )
    _, moved = compiled(lambda problem, rho: problem.advance(rho, 0.1), problem, blank(*cells))
    assert moved.pop("all-reduce") < 100  # the check of the time step
    assert moved == {"collective-permute": 2 * (1 + 1 + 2) * 24 * 8}


def test_the_poisson_solve_trades_each_slab_twice(devices):
    problem = Transport(Grid((32, 8, 30), 1), Species(1, 1), permittivity=1, devices=devices(4))
    _, moved = compiled(Transport.electric_potential, problem, blank(32, 8, 30))
    assert moved == {"all-to-all": 2 * (32 // 4) * 8 * (30 + 2) * 8}


@pytest.mark.slow
def test_a_gradient_gathers_nothing_and_its_memory_falls(devices):
    def cost(count):
        problem = Transport(
            Grid((63, 2048), 1.0),
            Species(0.1, boundaries=[FixedDensity(lambda x: x[0] < 1, jnp.linalg.norm)]),
            velocity=0.1 * random(63, 2048, 2),
            devices=devices(count),
        )
        assert problem.velocity.addressable_shards[0].data.shape == (63, 2048 // count, 2)
        gradient = jax.grad(lambda problem, rho: problem.advance(rho, 0.1, 4).var(), (0, 1))
        return compiled(gradient, problem, blank(63, 2048))

    (whole, _), (part, moved) = cost(1), cost(8)
    assert part < 1.1 * whole / 8
    assert set(moved) == {"collective-permute", "all-reduce"} and moved["all-reduce"] < 1000


def test_an_uneven_grid_is_gathered_only_to_leave_the_program(devices):
    problem = Transport(Grid((61, 9), 1.0), Species(0.1), devices=devices(8))
    _, moved = compiled(lambda rho: problem.advance(rho, 0.1, 3, throw=False).var(), blank(61, 9))
    assert moved.pop("all-reduce") < 100
    assert moved == {"collective-permute": 2 * 9 * 8}


def test_an_extent_that_only_shares_a_factor_with_the_count(devices):
    def run(on):
        problem = Transport(Grid([12], 1.0), Species(0.1), devices=on)
        step = with_gradient(lambda rho, dt: problem.advance(rho, dt, throw=False))
        return step(random(12), problem.max_time_step(1) / 2)

    assert_same(run(devices(8)), run(None))


@pytest.mark.slow
def test_arrays_may_come_split_over_another_mesh(devices):
    rho, flux = random(4, 1, 2), random(13, 4, 1, 2)
    mesh = jax.make_mesh((2,), ("z",), devices=devices(2))
    given = jax.device_put(rho, jax.NamedSharding(mesh, jax.P(None, None, "z")))
    assert_same(continuity(given, flux, devices=devices(2)), continuity(rho, flux))


def test_a_step_too_long_is_refused(devices):
    problem = Transport(Grid([9], 1.0), Species(0.8), devices=devices(3))
    with pytest.raises(ValueError, match=r"largest allowed is 0\.62"):
        problem.advance(1, 1)
    advance = jax.jit(lambda problem, dt: problem.advance(jnp.arange(9.0), dt, 2))
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=r"allowed is 0\.62"):
        advance(problem, 1.0).block_until_ready()
    dispatch.runtime_tokens.clear()  # JAX 0.10 would raise the error again at exit
    assert advance(problem, 0.5).sum() == pytest.approx(36)


def test_devices_must_be_a_list():
    with pytest.raises(TypeError, match="devices must be a list"):
        Transport(Grid([4], 1), Species(1), devices=2)
    with pytest.raises(TypeError, match="devices must be a list"):
        continuity(random(2, 2, 2), random(13, 2, 2, 2), devices=[])

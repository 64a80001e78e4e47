import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import compilations

from jaxfem._loops import checkpointed_scan
from jaxfem.transport import FixedDensity, FixedFlux, Grid, Species, Transport

GRID, DYE = Grid((4, 3), 0.5, lower=(1, -1)), Species(0.01)


def test_centres_are_rows_in_the_order_of_cells():
    np.testing.assert_array_equal(GRID.centres()[:2], [[1.25, -0.75], [1.25, -0.25]])
    by_function = GRID.sample(lambda x: x[0] * x[1])
    np.testing.assert_array_equal(GRID.sample(GRID.centres().prod(1)), by_function)
    assert by_function[3, 2] == 2.75 * 0.25
    assert GRID.integrate(2) == 2 * 2 * 1.5


def test_velocity_in_every_form():
    swirl, rho = lambda x: jnp.array([x[1], -x[0]]), np.arange(12.0).reshape(4, 3)
    rows = jax.vmap(swirl)(GRID.centres())
    forms = swirl, rows, rows.reshape(4, 3, 2)
    first, *others = (Transport(GRID, DYE, velocity=u).advance(rho, 0.1) for u in forms)
    np.testing.assert_allclose(others, [first, first], rtol=1e-15)


def test_later_boundaries_win():
    held = [FixedDensity(lambda x: x[0] < 2, 1), FixedDensity(lambda x: x[0] < 1.5, 2)]
    final = Transport(GRID, Species(0, boundaries=held)).advance(0, 1)
    np.testing.assert_array_equal(final[:, 0], [2, 1, 0, 0])


def test_new_values_do_not_recompile():
    def evolve(diffusivity, dt):
        problem = Transport(GRID, Species(diffusivity), velocity=[0, dt / 9])
        problem.evolve(1, dt, 3, lambda rho: rho.max())

    evolve(0.01, 1)
    with compilations() as names:
        evolve(0.02, 0.5)
    assert not names


@pytest.mark.parametrize(("length", "unroll"), [(0, 1), (5, 2), (36, 1), (101, 2)])
def test_checkpointed_scan_of_any_length(length, unroll):
    run = lambda x: checkpointed_scan(lambda y: (x * y, y), jnp.ones(()), length, unroll)
    (final, history), pull_back = jax.vjp(run, 1.01)
    np.testing.assert_allclose([*history, final], 1.01 ** np.arange(length + 1), rtol=1e-13)
    assert pull_back((1.0, 0 * history))[0] == pytest.approx(length * 1.01 ** (length - 1))


def test_gradient_memory_grows_as_the_root_of_the_steps():
    grid, rho = Grid([4096], 1.0), jnp.ones(4096)
    loss = lambda d: Transport(grid, Species(d)).advance(rho, 1.0, 10_000).var()
    memory = jax.jit(jax.grad(loss)).lower(0.1).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 250 * rho.nbytes


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Grid((4, 0), 1), "cells must be 1 to 3 positive counts"),
        (lambda: Grid((2, 2, 2, 2), 1), "cells must be 1 to 3 positive counts"),
        (lambda: Grid((4, 3), 0), "spacing must be positive"),
        (lambda: Grid((4, 3), (1, 2)), "spacing must be one number"),
        (lambda: Grid((4, 3), 1, (0, 0, 0)), r"lower must have shape \(\) or \(2,\), not \(3,\)"),
        (lambda: Species(-1), "diffusivity must be non-negative"),
        (lambda: Species(1, boundaries=FixedDensity(1, 1)), "boundaries must be a list"),
        (lambda: Transport(GRID, []), "species must be a Species"),
        (lambda: Transport(GRID, DYE, fixed_charge=1), "without a permittivity"),
        (lambda: Transport(GRID, DYE, temperature=0), "temperature must be positive"),
        (lambda: Transport(GRID, DYE, backend="gpu"), "'auto', 'xla', 'llvm' or 'pallas'"),
        (lambda: Transport(GRID, DYE, electric_field=lambda x: x), "must be one vector"),
        (lambda: Transport(GRID, DYE, walls=lambda x: x > 0), r"walls must return shape \(\)"),
        (
            lambda: Transport(GRID, DYE, velocity=np.ones((2, 4, 3))),
            r"velocity must have shape \(2,\) or \(4, 3, 2\) or \(12, 2\) .* not \(2, 4, 3\)",
        ),
        (
            lambda: Transport(GRID, {"a": Species(1, boundaries=[FixedFlux(1, 0)])}),
            r"species\['a'\].boundaries\[0\].value must have shape \(2,\)",
        ),
        (
            lambda: Transport(GRID, {"a": DYE}).advance({"a": np.ones((3, 4))}, 1),
            r"density\['a'\] must have shape .* not \(3, 4\)",
        ),
        (lambda: Transport(GRID, {"a": DYE}).advance({"b": 1}, 1), r"like species: density\['a'\]"),
        (lambda: Transport(GRID, DYE).advance(1, -1), "dt must be non-negative"),
        (lambda: Transport(GRID, DYE).advance(1, 1, 2.5), "steps must be a Python integer"),
        (lambda: Transport(GRID, DYE).evolve(1, 1, 5, jnp.sum, every=2), "multiple of every"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mistake()

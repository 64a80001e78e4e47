import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import constants

from jaxfem.transport import Grid, Species, Transport

VOLT = constants.k * 298.15 / constants.e
LINE = Grid([8], 1.0)
FAILURE = (ValueError, jax.errors.JaxRuntimeError)


def diffused(diffusivity, throw=True):
    return Transport(LINE, Species(diffusivity)).advance(jnp.arange(8.0), 1.0, 2, throw=throw)


def test_diffusion_limit_is_named_and_allowed():
    problem = Transport(Grid((3, 3, 3), 1e-3), Species(2e-9))
    assert problem.max_time_step(1) == pytest.approx(0.32128 * 1e-6 / 2e-9, rel=2e-5)
    with pytest.raises(ValueError, match=r"dt = 161 .* largest allowed is 160\.6") as error:
        problem.advance(1, 161)
    named = float(re.search(r"allowed is (\S+)", str(error.value))[1])
    np.testing.assert_allclose(problem.advance(1, named), 1)


def test_flow_migration_and_diffusion_limit_the_step_together():
    velocity, field = np.array([0.3, -0.2, 0.1]), VOLT * np.array([0.1, 0.2, -0.3])
    problem = Transport(
        Grid((2, 2, 2), 1), Species(0.2, -2), velocity=velocity, electric_field=field
    )
    dt, peclet = float(problem.max_time_step(1)), 2 * 0.6
    staying = np.prod(1 - dt * abs(velocity))
    assert (1 + peclet / 2) * 0.2 * dt / 0.32128 == pytest.approx(staying, rel=2e-5)


def test_flow_alone_may_cross_one_cell():
    problem = Transport(Grid((4, 5), 0.5), Species(0), velocity=[2, -2])
    rho = np.arange(20.0).reshape(4, 5)
    assert problem.max_time_step(rho) == pytest.approx(0.25, rel=1e-14)
    np.testing.assert_array_equal(problem.advance(rho, 0.25), np.roll(rho, (1, -1), (0, 1)))
    with pytest.raises(ValueError, match=r"largest allowed is 0\.2(5|4999)"):
        problem.advance(rho, 0.5)  # both shares are negative, and their product is not


def test_nothing_limits_a_species_at_rest():
    assert Transport(LINE, Species(0)).max_time_step(1) == np.inf


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(seed=st.integers(0, 999), speed=st.floats(0, 10), diffusivity=st.floats(0.01, 10))
def test_the_largest_step_keeps_densities_positive(dtype, seed, speed, diffusivity):
    rng, cells = np.random.default_rng(seed), (6, 5)
    problem = Transport(
        Grid(cells, 1.0),
        Species(diffusivity, 1),
        velocity=speed * rng.uniform(-1, 1, (*cells, 2)),
        potential=1.9 * VOLT * rng.random(cells),
    )
    spikes = (rng.random(cells) < 0.2).astype(dtype)
    dt = problem.max_time_step(spikes)
    assert problem.advance(spikes, dt).min() >= -4 * np.finfo(dtype).eps
    with pytest.raises(ValueError, match="largest allowed"):
        problem.advance(spikes, 1.001 * dt)


def test_charge_relaxation_limits_the_step():
    permittivity, diffusivity, salt = 7e-10, 1e-9, 100.0
    ions = [Species(diffusivity, 1), Species(diffusivity, -1)]
    problem = Transport(Grid([8], 1e-7), ions, permittivity=permittivity)
    conductivity = 2 * salt * diffusivity * constants.e * constants.N_A / VOLT
    start = [salt + 1e-6 * np.cos(np.arange(8) * np.pi / 4), salt]
    dt = problem.max_time_step(start)
    assert dt == pytest.approx(2 * permittivity / conductivity, rel=1e-3)
    cations, anions = problem.advance(start, 0.9 * dt, 100)
    assert abs(cations - anions).max() < 1e-12


def test_a_potential_too_steep_for_the_grid_is_refused_except_in_walls():
    cliff = lambda x: jnp.where(x[0] < 1, 3 * VOLT, 0)
    steep = Transport(LINE, Species(0.1, 1), potential=cliff)
    assert steep.max_time_step(1) == 0
    with pytest.raises(ValueError, match=r"drops by 3 kT .* finer grid"):
        steep.advance(1, 1e-9)
    walled = Transport(LINE, Species(0.1, 1), potential=cliff, walls=lambda x: x[0] < 1)
    assert walled.max_time_step(1) == pytest.approx(5)


def test_a_limit_broken_on_the_way_is_refused():
    """The flow piles up ions against a wall, until their field is too steep."""
    grid, walls = Grid([16], 1e-9), lambda x: x[0] < 1e-9
    problem = Transport(grid, Species(1e-9, 1), walls=walls, velocity=[5.0], permittivity=7e-10)
    dt = 0.99 * problem.max_time_step(30.0)
    with pytest.raises(FAILURE, match="largest allowed"):
        problem.advance(30.0, dt, 50).block_until_ready()
    _, peaks = problem.evolve(30.0, dt, 50, jnp.max, throw=False)
    assert peaks[0] > 30 and np.isnan(peaks[-1])


def test_velocity_may_be_nan_only_in_walls():
    velocity = np.where(np.arange(8) == 0, np.nan, 0.5)[:, None]
    walled = lambda u: Transport(LINE, Species(0.1), velocity=u, walls=np.isnan(velocity[:, 0]))
    gradient = jax.grad(lambda u: walled(u).advance(1, 1)[1])(velocity)
    np.testing.assert_allclose(gradient[:, 0], -np.eye(8)[1], atol=1e-15)
    with pytest.raises(ValueError, match="NaN belong in walls"):
        Transport(LINE, Species(0.1), velocity=velocity).advance(1, 1)


@pytest.mark.parametrize(
    "run",
    [
        lambda: jax.jit(diffused)(0.8),
        lambda: jax.jit(jax.grad(lambda d: diffused(d)[0]))(0.8),
        lambda: jax.vmap(diffused)(jnp.array([0.1, 0.8])),
    ],
    ids=["jit", "grad", "vmap"],
)
def test_traced_values_are_refused_with_the_limit(run):
    with pytest.raises(FAILURE, match=r"largest allowed is 0\.62(5|4999)"):
        run().block_until_ready()


def test_without_throw_only_bad_members_are_nan():
    good, *bad = jax.vmap(lambda d: diffused(d, throw=False))(jnp.array([0.1, 0.8, -0.1, np.nan]))
    np.testing.assert_allclose(good, diffused(0.1), rtol=1e-15)
    assert np.isnan(bad).all()


def test_traced_constants_must_be_positive():
    def step(spacing, temperature, permittivity):
        options = {"temperature": temperature, "permittivity": permittivity}
        problem = Transport(Grid([4], spacing), Species(1e-9, 1), **options)
        return problem.advance(1, 1e-12, throw=False)

    signs = 1 - 2 * np.eye(4)[1:]
    good, *bad = jax.vmap(step)(*(signs * np.array([[1e-9], [300], [7e-10]])))
    np.testing.assert_allclose(good, 1)
    assert np.isnan(bad).all()

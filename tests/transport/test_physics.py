import jax.numpy as jnp
import numpy as np
import pytest
from scipy import constants, optimize

from jaxfem.transport import FixedDensity, FixedFlux, Grid, Species, Transport

FARADAY, RT, WATER = constants.e * constants.N_A, constants.R * 298.15, 78.4 * constants.epsilon_0


def gaussian(variance, dim):
    return lambda x: jnp.exp(-x @ x / (2 * variance)) / (2 * np.pi * variance) ** (dim / 2)


@pytest.mark.parametrize("cells", [(8, 6), pytest.param((6, 5, 4), marks=pytest.mark.slow)])
def test_mass_is_conserved_over_10_000_steps(cells):
    rng, grid = np.random.default_rng(0), Grid(cells, 1e-9)
    walls = rng.random(cells) < 0.2
    problem = Transport(
        grid,
        {"cation": Species(1.3e-9, 1), "anion": Species(2e-9, -1)},
        walls=walls,
        velocity=rng.uniform(-1, 1, (*cells, grid.dim)),
        electric_field=np.full(grid.dim, 2e6),
        permittivity=WATER,
    )
    start = {name: np.where(walls, 0, 10 + rng.random(cells)) for name in problem.species}
    amounts = lambda density: {name: grid.integrate(rho) for name, rho in density.items()}
    final, history = problem.evolve(start, 3e-11, 10_000, amounts, every=100)
    for name, amount in amounts(start).items():
        np.testing.assert_allclose(history[name], np.full(100, amount), rtol=2e-14, strict=True)
        assert (final[name][walls] == 0).all() and (final[name][~walls] > 0).all()
        assert abs(final[name] - start[name]).max() > 1


@pytest.mark.parametrize("dim", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_gaussian_spreads_with_second_order(dim):
    diffusivity, variance, time, errors = 2e-9, 0.4e-6, 62.5, []
    for count, steps in (48, 16), (96, 64):
        grid = Grid((count,) * dim, 12e-3 / count, lower=-6e-3)
        final = Transport(grid, Species(diffusivity)).advance(
            gaussian(variance, dim), time / steps, steps
        )
        exact = grid.sample(gaussian(variance + 2 * diffusivity * time, dim))
        errors.append(np.linalg.norm(final - exact) / np.linalg.norm(exact))
    assert np.log2(errors[0] / errors[1]) == pytest.approx(2, abs=0.1)
    assert errors[1] < 2e-3


@pytest.mark.parametrize("dim", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_pulse_drifts_with_the_flow_and_the_field(dim):
    grid, diffusivity, valency = Grid((48,) * dim, 1e-6, lower=-24e-6), 1e-9, -2
    velocity, field = np.array([2e-3, -1e-3, 5e-4])[:dim], np.array([4e3, 3e3, -5e3])[:dim]
    problem = Transport(
        grid, Species(diffusivity, valency), velocity=velocity, electric_field=field
    )
    centre = lambda rho: rho.ravel() @ grid.centres() / rho.sum()
    _, path = problem.evolve(gaussian(3e-12, dim), 1e-4, 20, centre)
    speed = velocity + diffusivity * valency * FARADAY / RT * field
    np.testing.assert_allclose(path, np.outer(1e-4 * np.arange(1, 21), speed), rtol=1e-8)


def counterion_error(count):
    """Between charged walls ρ = ρ₀ / cos²(kx), where k tan(kw/2) = |σ|F / 2εRT."""
    width, sigma = 10e-9, -0.01
    h = width / count
    grid, walls = Grid([count + 2], h, lower=-width / 2 - h), lambda x: abs(x[0]) > width / 2
    problem = Transport(
        grid,
        Species(1e-9, 1),
        walls=walls,
        fixed_charge=lambda x: walls(x) * sigma / h,
        permittivity=WATER,
    )
    start = (1 - grid.sample(walls)) * 2 * abs(sigma) / (FARADAY * width)
    final = problem.advance(start, 0.25 * h**2 / 1e-9, 3 * count**2)

    strength = abs(sigma) * FARADAY * width / (2 * WATER * RT)
    k = optimize.brentq(lambda a: a * np.tan(a / 2) - strength, 0, 3.14) / width
    cosine = np.cos(k * grid.centres()[1:-1, 0])
    potential = problem.electric_potential(final)[1:-1] - 2 * RT / FARADAY * np.log(cosine)
    exact = 2 * WATER * RT * (k / FARADAY) ** 2 / cosine**2
    return abs(final[1:-1] / exact - 1).max(), np.ptp(potential) * FARADAY / RT


@pytest.mark.slow
def test_poisson_boltzmann_profile_between_charged_walls():
    coarse, fine = np.array([counterion_error(32), counterion_error(64)])
    assert (fine < 1e-3).all()
    np.testing.assert_allclose(np.log2(coarse / fine), 2, atol=0.2)


def test_fixed_flux_and_density_give_ficks_profile():
    grid, flux, diffusivity = Grid((10, 2), 1e-3), 3e-6, 2e-9
    inlet, sink = lambda x: x[0] < 1e-3, lambda x: (x[0] > 8e-3) & (x[0] < 9e-3)
    species = Species(diffusivity, boundaries=[FixedFlux(inlet, [flux, 0]), FixedDensity(sink, 5)])
    final = Transport(grid, species, walls=lambda x: x[0] > 9e-3).advance(0, 150, 3000)
    exact = grid.sample(lambda x: 5 + flux / diffusivity * (8.5e-3 - x[0]))
    np.testing.assert_allclose(final[1:-1], exact[1:-1], rtol=1e-10)

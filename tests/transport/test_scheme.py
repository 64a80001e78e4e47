"""Every back end against the published scheme, written out in NumPy with stored fluxes."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import constants

from jaxfem.transport import LINKS, FixedDensity, FixedFlux, Grid, Species, Transport

pytestmark = pytest.mark.unoptimised

H, DT, TEMPERATURE, PERMITTIVITY = 2e-9, 1e-10, 310.0, 7e-10
slow = functools.partial(pytest.param, marks=pytest.mark.slow)
FARADAY, RT = constants.e * constants.N_A, constants.R * TEMPERATURE


def random_problem(cells, backend, dtype=float):
    """Build a problem that uses every feature at once."""
    rng, dim = np.random.default_rng(1), len(cells)
    vectors = lambda scale: scale * rng.uniform(-1, 1, (*cells, dim))
    some = lambda: rng.random(cells) < 0.15
    boundaries = [FixedFlux(some(), vectors(1.0)), FixedDensity(some(), 1 + rng.random(cells))]
    problem = Transport(
        Grid(cells, H),
        [Species(2e-9, -1, boundaries), Species(1e-9, 2)],
        walls=some(),
        velocity=vectors(3.0),
        electric_field=[1e6, -2e6, 5e5][:dim],
        potential=5e-3 * rng.random(cells),
        fixed_charge=1e4 * rng.random(cells),
        permittivity=PERMITTIVITY,
        temperature=TEMPERATURE,
        backend=backend,
    )
    return problem, list(1 + rng.random((2, *cells)).astype(dtype))


def in_space(field):
    return np.reshape(field, (*field.shape, 1, 1)[:3])


def vectors_in_space(vectors):
    components = [in_space(component) for component in np.moveaxis(np.asarray(vectors), -1, 0)]
    return np.stack(components + [0 * components[0]] * (3 - len(components)), -1)


def dense_poisson(source):
    identity = np.eye(source.size).reshape(-1, *source.shape)
    second = sum(
        2 * identity - np.roll(identity, 1, a) - np.roll(identity, -1, a) for a in (1, 2, 3)
    )
    inverse = np.linalg.pinv(second.reshape(source.size, -1) / H**2, rtol=1e-10)
    return (inverse @ source.ravel()).reshape(source.shape)


def overlap(link, velocity):
    courant = velocity * DT / H
    return np.where(link[None, None, None] == 0, 1 - abs(courant), (link * courant).clip(0)).prod(
        -1
    )


def reference_step(problem, densities):
    densities = [in_space(density).astype(float) for density in densities]
    ions = sum(float(s.valency) * rho for s, rho in zip(problem.species, densities, strict=True))
    charge = FARADAY * ions + in_space(np.asarray(problem.fixed_charge))
    phi = dense_poisson(charge / PERMITTIVITY) + in_space(np.asarray(problem.potential))
    return [reference_move(problem, *p, phi) for p in zip(problem.species, densities, strict=True)]


def reference_move(problem, species, rho, phi):
    u, field = vectors_in_space(problem.velocity), np.append(problem.electric_field, [0, 0])[:3]
    blocked, given, after = in_space(np.asarray(problem.walls)) > 0, 0 * u, rho.copy()
    if species.boundaries:
        where = in_space(np.asarray(species.boundaries[0].where)) > 0
        blocked, given = (
            blocked | where,
            where[..., None] * vectors_in_space(species.boundaries[0].value),
        )
    for link in np.array(LINKS):
        y = lambda a, link=link: np.roll(a, -link, (0, 1, 2))
        weight = 1 / (np.linalg.norm(link) * (1 + 2 * np.sqrt(2) + 4 / np.sqrt(3)))
        drop = float(species.valency) * FARADAY / RT * (phi - y(phi) + H * field @ link)
        j = (
            float(species.diffusivity)
            * DT
            / H**2
            * weight
            * (rho - y(rho) + drop * (rho + y(rho)) / 2)
        )
        j += rho * overlap(link, u) - y(rho) * overlap(-link, y(u))
        ends = blocked.astype(int) + y(blocked)
        j = np.where(ends > 0, (given + y(given)) @ link / ends.clip(1) * DT / H / 9, j)
        after += np.roll(j, link, (0, 1, 2)) - j
    for held in species.boundaries[1:]:
        after = np.where(in_space(np.asarray(held.where)), in_space(np.asarray(held.value)), after)
    return after


def assert_one_step(cells, backend, dtype):
    problem, densities = random_problem(cells, backend, dtype)
    results = problem.advance(densities, DT)
    for result, expected in zip(results, reference_step(problem, densities), strict=True):
        assert result.dtype == dtype
        tolerance = 1e-13 if dtype is np.float64 else 1e-6
        np.testing.assert_allclose(result, expected.reshape(cells), rtol=0, atol=tolerance)


@pytest.mark.parametrize("cells", [slow((9,)), (5, 6), slow((5, 4, 1))])
def test_step_in_fewer_dimensions(cells):
    assert_one_step(cells, "auto", np.float64)


@pytest.mark.parametrize("backend", [slow("xla"), "gpu_kernel"], indirect=True)
def test_step_in_space(backend):
    assert_one_step((5, 3, 4), backend, np.float64)


@pytest.mark.parametrize("backend", [slow("xla"), "gpu_kernel", slow("tpu_kernel")], indirect=True)
def test_step_in_float32_in_a_plane(backend):
    assert_one_step((7, 5), backend, np.float32)


@pytest.mark.slow
def test_step_in_float32_in_space(backend):
    assert_one_step((3, 8, 5), backend, np.float32)


def loss(problem, densities, dt):
    return sum(jnp.sin(density).sum() for density in problem.advance(densities, dt, 2))


def relative_direction(tree):
    rng = np.random.default_rng(2)
    return jax.tree.map(lambda leaf: leaf * rng.uniform(0.5, 1, np.shape(leaf)), tree)


def without_masks(problem):
    masks = lambda p: [p.walls, *(boundary.where for boundary in p.species[0].boundaries)]
    return eqx.tree_at(masks, problem, replace_fn=jnp.zeros_like)


@pytest.mark.parametrize(
    ("cells", "backend"),
    [((12,), "xla"), slow((5, 4), "xla"), slow((3, 4, 3), "gpu_kernel")],
    indirect=["backend"],
)
def test_gradient_of_every_leaf_matches_finite_differences(cells, backend):
    point = (*random_problem(cells, backend), DT)
    gradient = jax.tree.leaves(jax.jit(jax.grad(lambda point: loss(*point)))(point))
    problem, *rest = relative_direction(point)
    leaves, structure = jax.tree.flatten(point)
    value = jax.jit(lambda leaves: loss(*structure.unflatten(leaves)))
    for i, change in enumerate(jax.tree.leaves((without_masks(problem), *rest))):
        at = lambda t, i=i, d=change: value([*leaves[:i], leaves[i] + t * d, *leaves[i + 1 :]])
        expected = (at(1e-4) - at(-1e-4)) / 2e-4
        assert np.vdot(gradient[i], change) == pytest.approx(float(expected), rel=1e-6, abs=1e-9)


@pytest.mark.parametrize("backend", [slow("xla"), "gpu_kernel"], indirect=True)
def test_nested_transformations(backend):
    rho = np.random.default_rng(0).random(7)

    def energy(x):
        species = Species(x[0], 1)
        problem = Transport(Grid([7], 1.0), species, velocity=x[1:2], backend=backend)
        return (problem.advance(rho, 1.0, 3) ** 2).sum()

    x, steps = jnp.array([0.1, 0.2]), 1e-5 * np.eye(2)
    gradients = jax.jit(jax.vmap(jax.grad(energy)))(x[None] + np.concatenate([steps, -steps]))
    expected = (gradients[:2] - gradients[2:]) / 2e-5
    for second in (
        jax.hessian,
        lambda f: jax.jacrev(jax.jacfwd(f)),
        lambda f: jax.jacrev(jax.grad(f)),
    ):
        np.testing.assert_allclose(jax.jit(second(energy))(x), expected, rtol=1e-7)


def test_derivative_by_velocity_at_rest_is_central():
    rho = np.random.default_rng(0).random((4, 3))
    carried = jax.jit(lambda u: Transport(Grid((4, 3), 1), Species(0), velocity=u).advance(rho, 1))
    _, tangent = jax.jvp(carried, (jnp.zeros(2),), (jnp.array([1.0, 0.0]),))
    np.testing.assert_allclose(tangent, (np.roll(rho, 1, 0) - np.roll(rho, -1, 0)) / 2, atol=1e-15)

import functools
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxfem.transport import LINKS, continuity

GOLDEN = dict(np.load(Path(__file__).parents[1] / "data" / "continuity.npz"))
INTERVAL = tuple(map(slice, GOLDEN["interval_min"].tolist(), (GOLDEN["interval_max"] + 1).tolist()))


def whole_numbers(shape, seed=0):
    """Return a density and fluxes of whole numbers, whose sums are exact in any order."""
    rng = np.random.default_rng(seed)
    return [rng.integers(-99, 99, s).astype(np.float32) for s in (shape, (13, *shape))]


def moved_one_by_one(rho, flux, region=np.s_[:, :, :]):
    after, result = rho.copy(), rho.copy()
    for k, *cell in np.ndindex(flux.shape):
        after[*cell] -= flux[k, *cell]
        after[*((cell + GOLDEN["links"][k]) % rho.shape)] += flux[k, *cell]
    result[region] = after[region]
    return result


def assert_golden(backend, dtype):
    rho, flux = GOLDEN["rho"].astype(dtype), GOLDEN["flux"].astype(dtype)
    for region, key in (None, "result"), (INTERVAL, "result_interval"):
        result = continuity(rho, flux, region, backend=backend)
        np.testing.assert_array_equal(result, GOLDEN[key].astype(dtype), strict=True)


def test_links_are_in_walberlas_order():
    np.testing.assert_array_equal(LINKS, GOLDEN["links"])


def test_golden_values_in_float32(backend):
    assert_golden(backend, np.float32)


@pytest.mark.parametrize("backend", ["auto", "gpu_kernel"], indirect=True)
def test_golden_values_in_float64(backend):
    assert_golden(backend, np.float64)


slices = st.builds(slice, *[st.none() | st.integers(-8, 8)] * 2, st.sampled_from([None, 2, -1]))


@settings(max_examples=10)
@given(st.tuples(*[st.integers(1, 6)] * 3), st.tuples(*[st.just(slice(None)) | slices] * 3))
def test_any_shape_and_region(shape, region):
    rho, flux = whole_numbers(shape)
    expected = moved_one_by_one(rho, flux, region)
    np.testing.assert_array_equal(continuity(rho, flux, region), expected)


@pytest.mark.parametrize("region", [np.s_[3:5, 2:3, :], np.s_[8:, 1:2, 1:2], np.s_[4:4, :, :]])
def test_small_regions(region):
    rho, flux = whole_numbers((9, 8, 4))
    expected = moved_one_by_one(rho, flux, region)
    np.testing.assert_array_equal(continuity(rho, flux, region), expected)


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 1, 3), (7, 5, 33)])
def test_kernels_on_awkward_shapes(backend, shape):
    rho, flux = whole_numbers(shape)
    expected = moved_one_by_one(rho, flux)
    np.testing.assert_array_equal(continuity(rho, flux, backend=backend), expected)


@pytest.mark.parametrize(
    ("layers", "region", "changed"),
    [(1, None, 1), (2, None, 2), (2, np.s_[:, :, :], 1)],
)
def test_ghost_layers(layers, region, changed):
    wrapped = lambda a: np.pad(a, [(0, 0)] * (a.ndim - 3) + [(layers, layers)] * 3, "wrap")
    expected, inside = wrapped(GOLDEN["rho"]), (slice(changed, -changed),) * 3
    expected[inside] = wrapped(GOLDEN["result"])[inside]
    flux = wrapped(GOLDEN["flux"])
    flux[0, 0] = np.nan  # leaves the block, so nobody need fill it
    result = continuity(wrapped(GOLDEN["rho"]), flux, region, ghost_layers=layers)
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    "backend",
    ["xla", "gpu_kernel", pytest.param("tpu_kernel", marks=pytest.mark.slow)],
    indirect=True,
)
def test_transformations(backend):
    region = np.s_[1:, :, :]
    update = functools.partial(continuity, region=region, backend=backend)
    (rho, flux), (weights, other) = whole_numbers((3, 4, 2)), whole_numbers((3, 4, 2), seed=1)
    batch = jax.jit(jax.vmap(update, (None, 1)))(rho, np.stack([flux, other], 1))
    np.testing.assert_array_equal(batch, [moved_one_by_one(rho, j, region) for j in (flux, other)])
    _, tangent = jax.jvp(update, (rho, flux), (weights, other))
    np.testing.assert_array_equal(tangent, moved_one_by_one(weights, other, region))

    by_rho, by_flux = jax.grad(lambda *a: (weights * update(*a)).sum(), (0, 1))(rho, flux)
    counted = np.concatenate([0 * weights[:1], weights[1:]])
    np.testing.assert_array_equal(by_rho, weights)
    differences = [np.roll(counted, -link, (0, 1, 2)) - counted for link in GOLDEN["links"]]
    np.testing.assert_array_equal(by_flux, differences)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rho": np.zeros((6, 5))}, r"rho must have shape \(nx, ny, nz\), not \(6, 5\)"),
        ({"flux": np.zeros((6, 5, 4, 13))}, r"flux .* \(13, 6, 5, 4\) .* not \(6, 5, 4, 13\)"),
        ({"region": np.s_[:, :]}, "region must be three slices"),
        ({"region": np.s_[1, :, :]}, "region must be three slices"),
        ({"ghost_layers": 2}, r"ghost_layers .* \(6, 5, 4\), not 2"),
        ({"ghost_layers": -1}, "ghost_layers"),
        ({"backend": "cuda"}, "'auto', 'xla', 'llvm' or 'pallas'"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        continuity(**{"rho": GOLDEN["rho"], "flux": GOLDEN["flux"]} | change)

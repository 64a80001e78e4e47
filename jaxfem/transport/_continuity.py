"""Update a density from the amounts that move along the links between cells."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._devices import Devices
from .._kernels import Backend, Link, Slabs, checked_backend, reduce_links, reverse
from .._tracing import float_array
from ._placement import adopt_field, split_fields

# fmt: off
LINKS = (
    (-1, 0, 0), (0, -1, 0), (0, 0, -1),
    (-1, -1, 0), (-1, 1, 0), (-1, 0, -1), (-1, 0, 1), (0, -1, -1), (0, -1, 1),
    (-1, -1, -1), (-1, -1, 1), (-1, 1, -1), (-1, 1, 1),
)
"""The offsets to 13 of a cell's 26 neighbours, in the order of a flux's first axis."""
# fmt: on

CellIndices = tuple[tuple[int, ...], ...]  # the chosen indices along each axis


def continuity(
    rho: Float[ArrayLike, "nx ny nz"],
    flux: Float[ArrayLike, "13 nx ny nz"],
    region: tuple[slice, slice, slice] | None = None,
    *,
    ghost_layers: int = 0,
    backend: Backend = "auto",
    devices: Sequence[Any] | None = None,
) -> Float[Array, "nx ny nz"]:
    """Return the density after `flux[k][x]` has moved from each cell x to x + `LINKS[k]`.

    Only `rho[region]` changes; by default that is every cell inside the ghost layers. Without
    ghost layers the block is periodic. With them nothing wraps: both arrays include the layers,
    which the caller fills, and `region` may reach into all but the outermost. Each of
    `devices` updates one slab of the block.
    """
    rho, flux = float_array(rho), float_array(flux)
    if rho.ndim != 3:
        raise ValueError(f"rho must have shape (nx, ny, nz), not {rho.shape}.")
    if flux.shape != (expected := (len(LINKS), *rho.shape)):
        raise ValueError(f"flux must have shape {expected} to match rho, not {flux.shape}.")
    slabs = Slabs.of(Devices.of(devices), rho.shape)
    rho, flux = adopt_field(slabs, rho), adopt_field(slabs, flux)
    cells = _chosen_cells(rho.shape, region, ghost_layers)
    return _update(rho, flux, cells, checked_backend(backend), slabs)


def _chosen_cells(shape: tuple[int, ...], region: Any, ghosts: int) -> CellIndices:
    if not isinstance(ghosts, int) or ghosts < 0 or (ghosts and 2 * ghosts >= min(shape)):
        raise ValueError(
            f"ghost_layers must be a count that leaves cells inside rho of shape {shape}, "
            f"not {ghosts!r}."
        )
    if region is None:
        region = [slice(ghosts, count - ghosts) for count in shape]
    if not isinstance(region, tuple | list) or [type(part) for part in region] != [slice] * 3:
        raise ValueError(f"region must be three slices, as from numpy.s_[1:4, :, :], not {region}.")
    rim = min(ghosts, 1)
    return tuple(
        tuple(i for i in range(count)[part] if rim <= i < count - rim)
        for count, part in zip(shape, region, strict=True)
    )


@eqx.filter_jit
def _update(
    rho: Array, flux: Array, cells: CellIndices, backend: Backend, slabs: Slabs | None
) -> Array:
    dtype = jnp.result_type(rho, flux)
    rho, flux = split_fields(slabs, (rho.astype(dtype), flux.astype(dtype)))
    if not all(cells):
        return rho
    masks = [np.isin(range(count), chosen) for count, chosen in zip(rho.shape, cells, strict=True)]
    window = tuple(map(_with_neighbours, masks))
    if slabs:  # fewer planes would have to be shared out anew
        window = tuple(slice(None) if a == slabs.axis else window[a] for a in range(-3, 0))
    if 3 * math.prod(rho[window].shape) > rho.size:  # cutting it out would cost more than it saves
        window = (slice(None),) * 3
    switches = [
        jnp.expand_dims(jnp.asarray(mask[part], dtype), [a for a in range(3) if a != axis])
        for axis, (mask, part) in enumerate(zip(masks, window, strict=True))
        if not mask.all()
    ]
    operands = rho[window], flux[:, *window], switches
    updated = rho.at[window].set(reduce_links(_gain, operands, 3, backend, slabs))
    return split_fields(slabs, updated)


def _with_neighbours(mask: np.ndarray) -> slice:
    """Return the slice of the chosen cells and their neighbours, or all cells if those wrap."""
    first, last = np.flatnonzero(mask)[[0, -1]].tolist()
    return slice(None) if mask[0] or mask[-1] else slice(first - 1, last + 2)


def _gain(link: Link, here: Any, there: Any) -> Array:
    """Return one link's term of a cell's next density, which is 0 where a mask is."""
    (rho, leaving, switches), (_, arriving, _) = here, there
    if not any(link):
        return rho
    gain = -leaving[LINKS.index(link)] if link in LINKS else arriving[LINKS.index(reverse(link))]
    return jnp.where(math.prod(switches) != 0, gain, 0) if switches else gain

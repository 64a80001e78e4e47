"""The periodic Poisson equation, by FFT."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._devices import AXIS
from .._kernels import Slabs


def solve_poisson(source: Float[Array, " *cells"], slabs: Slabs | None) -> Float[Array, " *cells"]:
    """Solve −Δφ = source − mean for φ of mean 0, with the 7-point Laplacian of unit spacing."""
    if slabs and slabs.planes > 1:
        return slabs.map(lambda slab: [_solve_on_slab(slab, slabs)], [source])[0]
    spectrum = jnp.fft.rfftn(source)
    eigenvalues = _eigenvalues(spectrum.shape, source.shape, source.dtype)
    return jnp.fft.irfftn(spectrum * _inverse(eigenvalues), source.shape)


def _solve_on_slab(slab: Array, slabs: Slabs) -> Array:
    """Solve by a distributed FFT: within the planes, then across them after an all-to-all."""
    slab = jnp.moveaxis(slab, slabs.axis, 0)
    plane, axes = slab.shape[1:], range(1, slab.ndim)
    spectrum = jnp.fft.rfftn(slab, axes=axes) if plane else slab
    modes = spectrum.shape[1:]
    count, size = slabs.devices.count, math.prod(modes)
    extra = -size % count
    lines = jnp.pad(spectrum.reshape(len(slab), size), [(0, 0), (0, extra)])
    lines = jax.lax.all_to_all(lines, AXIS, 1, 0, tiled=True)[: slabs.planes]

    across = jnp.pad(jnp.ravel(_eigenvalues(modes, plane, slab.dtype)), (0, extra))
    across = across.reshape(count, 1, -1)[slabs.devices.part()]
    along = _eigenvalues([slabs.planes], [slabs.planes], slab.dtype)[:, None]
    lines = jnp.fft.ifft(jnp.fft.fft(lines, axis=0) * _inverse(along + across), axis=0)

    lines = jnp.pad(lines, [(0, -slabs.planes % count), (0, 0)])
    spectrum = jax.lax.all_to_all(lines, AXIS, 0, 1, tiled=True)[:, :size].reshape(spectrum.shape)
    solved = jnp.fft.irfftn(spectrum, plane, axes) if plane else spectrum.real
    return jnp.moveaxis(solved, 0, slabs.axis)


def _eigenvalues(modes: Sequence[int], cells: Sequence[int], dtype: Any) -> Any:
    """Return the eigenvalues of the negative Laplacian for the first `modes` along each axis."""
    # As a squared sine, because 1 − cos loses the longest waves to round-off in float32.
    by_axis = [
        jnp.asarray(4 * np.sin(np.pi * np.arange(kept) / count) ** 2, dtype)
        for kept, count in zip(modes, cells, strict=True)
    ]
    return sum(jnp.meshgrid(*by_axis, indexing="ij", sparse=True))


def _inverse(eigenvalues: Array) -> Array:
    return 1 / jnp.where(eigenvalues == 0, jnp.inf, eigenvalues)

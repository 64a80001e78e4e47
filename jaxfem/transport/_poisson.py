"""The periodic Poisson equation, by FFT."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def solve_poisson(source: Float[Array, " *cells"]) -> Float[Array, " *cells"]:
    """The φ of mean 0 with −Δφ = source − mean, for the 7-point Laplacian of unit spacing."""
    spectrum = jnp.fft.rfftn(source)
    # As a squared sine, because 1 − cos loses the longest waves to round-off in float32.
    by_axis = [
        jnp.asarray(4 * np.sin(np.pi * np.arange(modes) / count) ** 2, source.dtype)
        for modes, count in zip(spectrum.shape, source.shape, strict=True)
    ]
    eigenvalues = sum(jnp.meshgrid(*by_axis, indexing="ij", sparse=True))
    inverse = 1 / jnp.where(eigenvalues == 0, jnp.inf, eigenvalues)
    return jnp.fft.irfftn(spectrum * inverse, source.shape)

"""A mesh that cannot fit in memory is refused before any of it is allocated."""

import jax.numpy as jnp
import psutil

# A little below the peaks of memory that the generators and `refine` were measured to reach.
_COPIES_OF_NODES = 2.5
_BYTES_PER_SIDE = 24


def check_size(cells: float, dim: int, degree: int, advice: str) -> None:
    """Raise with this advice if building so many cells would exceed the host's memory."""
    cells = min(cells, 1e30)  # Python's integers may be beyond floats
    node_bytes = jnp.result_type(float).itemsize * dim * (degree + 1) ** dim
    per_cell = _COPIES_OF_NODES * node_bytes + _BYTES_PER_SIDE * 2 * dim
    needed, memory = cells * per_cell, psutil.virtual_memory().total
    if needed > memory:
        raise ValueError(
            f"The mesh is too large: at least {cells:.3g} cells of degree {degree} need over "
            f"{needed / 1e9:.3g} GB, and this machine has {memory / 1e9:.3g} GB of memory. {advice}"
        )

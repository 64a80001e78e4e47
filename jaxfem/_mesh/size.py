"""Refuse a mesh that cannot be built, before any of it is allocated."""

import psutil

# The least that building a mesh takes at its peak.
_BYTES_PER_COORDINATE = 8
_BYTES_PER_SIDE = 24


def check_size(cells: float, dim: int, degree: int, advice: str) -> None:
    cells = min(cells, 1e30)  # Python's integers may be beyond floats
    per_cell = _BYTES_PER_COORDINATE * dim * (degree + 1) ** dim + _BYTES_PER_SIDE * 2 * dim
    needed, memory = cells * per_cell, psutil.virtual_memory().total
    if needed > memory:
        raise ValueError(
            f"The mesh is too large: at least {cells:.3g} cells of degree {degree} need over "
            f"{needed / 1e9:.3g} GB, and this machine has {memory / 1e9:.3g} GB of memory. {advice}"
        )

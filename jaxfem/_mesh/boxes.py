"""This generator meshes an interval, rectangle or cuboid with equal cells."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from .._basis import lattice
from .._checks import is_count
from .._tracing import is_concrete, on_device
from .forest import Forest, aligned_links, join_links, root_level
from .mesh import Mesh
from .size import check_size
from .topology import Topology


def box(
    cells: int | Sequence[int],
    lower: ArrayLike | Sequence[float] = 0,
    upper: ArrayLike | Sequence[float] = 1,
    periodic: Sequence[int] = (),
) -> Mesh:
    """Return an interval, rectangle or cuboid with `cells` equal cells along each axis.

    Its boundaries are `xmin`, `xmax`, `ymin` and so on, except along the axes in `periodic`.
    """
    counts = tuple(np.atleast_1d(cells).tolist())
    dim = len(counts)
    if not 1 <= dim <= 3 or not all(is_count(count, 1) for count in counts):
        raise ValueError(f"cells must be 1 to 3 positive integers, not {cells!r}.")
    axes = np.atleast_1d(periodic).tolist()
    if not all(is_count(axis, 0, dim - 1) for axis in axes):
        raise ValueError(f"periodic must list axes among {list(range(dim))}, not {periodic!r}.")
    low, high = (
        (np if is_concrete(corner) else jnp).asarray(corner, float) for corner in (lower, upper)
    )
    if {low.shape, high.shape} - {(), (dim,)}:
        raise ValueError(f"lower and upper must each be one number or {dim}, one for each axis.")
    if is_concrete((low, high)) and not np.all((low < high) & np.isfinite(np.asarray(high - low))):
        advice = " For several axes, give the counts as one tuple." * (np.ndim(cells) == 0)
        raise ValueError(
            f"lower must be below upper, and both finite, not {lower} and {upper}.{advice}"
        )

    check_size(math.prod(counts), dim, 1, "Use fewer cells.")
    index = lattice(*counts)
    cell, links, boundaries = np.arange(len(index)), [], {}
    for axis, count in enumerate(counts):
        stride = int(np.prod(counts[:axis]))
        first, last = index[:, axis] == 0, index[:, axis] == count - 1
        links.append(aligned_links(cell[~last], cell[~last] + stride, dim, axis, wraps=False))
        if axis in axes:
            links.append(aligned_links(cell[last], cell[first], dim, axis, wraps=True))
        else:
            boundaries["xyz"[axis] + "min"] = cell[first] * 2 * dim + 2 * axis
            boundaries["xyz"[axis] + "max"] = cell[last] * 2 * dim + 2 * axis + 1
    outline = index[:, None] + lattice(*[2] * dim)
    place = [np.broadcast_to(x, dim) for x in (low, high)] if is_concrete((low, high)) else []
    forest = Forest.from_root(root_level(dim, len(cell), join_links(links)), outline, *place)
    share = outline / counts
    corners = (1 - share) * low.reshape(1, 1, -1) + share * high.reshape(1, 1, -1)
    return Mesh(on_device(corners), 1, Topology(forest, boundaries))

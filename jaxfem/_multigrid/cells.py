"""These helpers describe cells to the preconditioners: their adjacency and element matrices.

The rows of an element matrix run over spaces, then over a space's nodes, then over components.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._hardware import hardware
from .._operators import cell_support
from .._space import Space
from .dissection import Dissection


def cached(spaces: Sequence[Space], key: Any, derive: Callable[[], Any]) -> Any:
    """Return `derive()`, computed once for these kinds of spaces on this topology and device."""
    kinds = [(space.degree, space.components, space.discontinuous) for space in spaces]
    mesh = spaces[0].mesh
    key = key, mesh._devices, mesh.nodes.dtype, hardware(), *kinds
    return mesh._topology.forest.cached(key, derive)


def components(space: Space) -> int:
    """Return the number of scalar unknowns at each node of a space."""
    return math.prod(space._value_shape)


def element_ranges(spaces: Sequence[Space]) -> list[range]:
    """Return the rows of an element matrix that belong to each space."""
    ends = np.cumsum([cell_support(s).nodes.shape[1] * components(s) for s in spaces]).tolist()
    return list(map(range, [0, *ends], ends))


def element_fields(spaces: Sequence[Space]) -> np.ndarray:
    """Label the rows of an element matrix, with one label for each component of each space."""
    pairs = zip(element_ranges(spaces), map(components, spaces), strict=True)
    return np.concatenate([rows.start + np.arange(len(rows)) % count for rows, count in pairs])


def dissect_cells(
    spaces: Sequence[Space],
    unknowns: np.ndarray,
    size: int,
    leaf: np.ndarray,
    cells: int | None = None,
) -> Dissection:
    """Build the elimination tree, with the constant modes of discontinuous spaces delayed.

    The elements after the first so many `cells` are faces.
    """
    pairs = zip(element_ranges(spaces), spaces, strict=True)
    constants = [row for rows, s in pairs if s.discontinuous for row in rows[: components(s)]]
    by_cell = unknowns[:cells, : element_ranges(spaces)[-1].stop]
    return Dissection.of(unknowns, size, leaf, by_cell, constants)


def constrain(
    spaces: Sequence[Space], elements: Float[Array, "cells n n"], free: Float[Array, "cells n most"]
) -> Float[Array, "cells n n"]:
    """Impose Dirichlet conditions on element matrices A, as P A P + |diag A| (I − P).

    P projects each node's components onto its free directions. `free` has P's rows, as
    `projector_rows` gives them.
    """
    local, ranges = np.arange(elements.shape[1]), element_ranges(spaces)
    counts = np.repeat([components(space) for space in spaces], list(map(len, ranges)))
    starts = np.repeat([rows.start for rows in ranges], list(map(len, ranges)))
    first = local - (local - starts) % counts
    partners = [first + c % counts for c in range(free.shape[2])]
    columns = list(zip(jnp.unstack(free, axis=2), partners, strict=True))
    left = sum(weights[:, :, None] * elements[:, partner] for weights, partner in columns)
    both = sum(weights[:, None] * jnp.asarray(left)[:, :, partner] for weights, partner in columns)
    among = lambda partner: jnp.equal(partner[:, None], local[None])[None].astype(elements.dtype)
    fixed = among(local) - sum(weights[:, :, None] * among(partner) for weights, partner in columns)
    return both + abs(jnp.diagonal(elements, 0, 1, 2))[:, :, None] * fixed


def projector_rows(
    spaces: Sequence[Space], projectors: Sequence[Array]
) -> Float[Array, "unknowns most"]:
    """Return each unknown's row of its node's projector, in the order of a flat vector."""
    most = max(map(components, spaces))
    rows = (each.reshape(-1, each.shape[2]) for each in projectors)
    return spaces[0]._devices.joined([jnp.pad(r, ((0, 0), (0, most - r.shape[1]))) for r in rows])

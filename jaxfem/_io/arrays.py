"""Make a mesh from arrays of points and cells."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._mesh import Mesh, Periodic, join
from .assembly import assemble
from .blocks import (
    ElementBlock,
    checked_points,
    count_matches,
    indexed_block,
    sides_of,
    top_dimension,
)
from .errors import naming
from .node_orders import unsupported, vtk_elements

Rows = ArrayLike | Sequence[ArrayLike] | Mapping[str, ArrayLike]


def mesh_from_arrays(
    points: ArrayLike,
    cells: Rows,
    boundaries: Mapping[str, Rows] | None = None,
    *,
    regions: Mapping[str, ArrayLike] | None = None,
    periodic: Periodic = (),
    weld: bool | None = None,
) -> Mesh:
    """Make a mesh from coordinates and the indices of each cell's points, as `read_mesh` does.

    Args:
        points: Shaped (count, dim). Last coordinates that are constant are dropped.
        cells: Rows of indices from 0, in VTK's order: the corners around the cell (in 3D around
            its bottom, then its top), then any nodes of order 2. A row's length gives its shape.
            For mixed cells, a list of rows or of arrays, or a dictionary by meshio's type names.
        boundaries: For each name, its faces, given like cells. Their corners are enough.
        regions: For each name, the indices of its cells, counted from 0 through all of `cells`.
        periodic: As for `read_mesh`.
        weld: As for `read_mesh`.
    """
    x = checked_points(points)
    extent = np.ptp(x, axis=0)
    dim = 1 + int(np.flatnonzero(extent >= 1e-6 * extent.max())[-1])
    blocks = _blocks(cells, "cells", dim, len(x))
    dim = top_dimension(blocks)
    named = {
        name: _blocks(rows, f"boundaries[{name!r}]", dim - 1, len(x))
        for name, rows in (boundaries or {}).items()
    }
    faces = [b.named(name) for name, parts in named.items() for b in parts]
    labels = np.concatenate([block.labels for block in blocks if block.element.dim == dim])
    sets = _checked_regions({} if regions is None else regions, labels)
    blocks = [block.with_sets(sets) if block.element.dim == dim else block for block in blocks]
    mesh = assemble(x, blocks + faces)
    corners = np.concatenate([np.zeros(0, int), *(block.corners.ravel() for block in faces)])
    candidates = sides_of([block for block in blocks if block.element.dim == dim]) if faces else []
    candidates = [b._replace(nodes=b.nodes[np.isin(b.nodes, corners).all(1)]) for b in candidates]
    for name, parts in named.items():
        if (count_matches(parts, candidates) != 1).any():
            raise ValueError(f"boundaries[{name!r}] has a row that is no face of the boundary.")
    return join(mesh, periodic, weld)


def _checked_regions(regions: Mapping[str, ArrayLike], cells: np.ndarray) -> dict[str, np.ndarray]:
    """Return each region as an array, whose entries are all among the indices `cells`."""
    if not isinstance(regions, Mapping) or not all(isinstance(name, str) for name in regions):
        raise TypeError("regions must map names to indices of cells, as {'steel': [0, 1]} does.")
    sets, is_cell = {name: np.asarray(own) for name, own in regions.items()}, np.bincount(cells)
    for name, members in sets.items():
        if not members.size:
            raise ValueError(f"regions[{name!r}] is empty.")
        if members.ndim != 1 or members.dtype.kind not in "iu":
            raise ValueError(
                f"regions[{name!r}] must list indices of cells, not {members.dtype} of shape "
                f"{members.shape}. For a mask, pass np.flatnonzero(mask)."
            )
        known = (members >= 0) & (members < len(is_cell))
        known[known] = is_cell[members[known]]
        if not known.all():
            raise ValueError(
                f"regions[{name!r}] has {members[~known][0]}, which is not the index of a cell. "
                f"The {len(cells)} cells have indices from {cells.min()} to {cells.max()}."
            )
    return sets


def checked_block(kind: str, rows: ArrayLike, labels: np.ndarray, num_points: int) -> ElementBlock:
    """Return a block of the type that meshio calls `kind`, having checked its rows of nodes."""
    nodes = np.asarray(rows)
    if kind == "polygon":
        kind = {3: "triangle", 4: "quad"}.get(nodes.shape[-1], kind)
    if not (element := vtk_elements().get(kind)):
        raise unsupported(kind, labels[0])
    if nodes.shape[1:] != (element.num_nodes,) or nodes.dtype.kind not in "iu":
        raise ValueError(
            f"Elements of type {kind} must be integers of shape (count, {element.num_nodes}), "
            f"not {nodes.dtype} of shape {nodes.shape}."
        )
    return indexed_block(element, nodes, labels, num_points)


def _blocks(given: Rows, argument: str, dim: int, num_points: int) -> list[ElementBlock]:
    """Return one block for each type, whose labels are the rows' indices in all of `given`."""
    by_kind: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {}
    count = 0
    with naming(argument):
        for kind, rows in _typed_rows(given, dim):
            by_kind.setdefault(kind, []).append((rows, count + np.arange(len(rows))))
            count += len(rows)
        if not count:
            raise ValueError("It is empty.")
        joined = {k: map(np.concatenate, zip(*parts, strict=True)) for k, parts in by_kind.items()}
        return [
            checked_block(kind, rows, labels, num_points) for kind, (rows, labels) in joined.items()
        ]


def _typed_rows(given: Any, dim: int) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(given, Mapping):
        yield from ((kind, np.atleast_2d(rows)) for kind, rows in given.items() if np.size(rows))
        return
    kinds = {e.num_nodes: kind for kind, e in vtk_elements().items() if e.dim == dim}
    # A flat sequence is many rows of one index, never one row: it may list a boundary's points.
    flat = not isinstance(given, list | tuple) and np.ndim(given) < 2
    for item in given if isinstance(given, list | tuple) else [given]:
        rows = np.reshape(item, (-1, 1)) if flat or not dim else np.atleast_2d(item)
        if rows.size and rows.shape[1] not in kinds:
            raise ValueError(
                f"Rows of {rows.shape[1]} indices are no elements in {dim}D. Those have one of "
                f"{sorted(kinds)} nodes."
            )
        if rows.size:
            yield kinds[rows.shape[1]], rows

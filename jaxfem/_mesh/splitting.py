"""Elements become lines, quadrilaterals or hexahedra: whole, or with a piece at each corner.

A piece's corners are the centres of the vertex, edges, faces and cell that meet at its corner of
the element. The element's map has the same degree on a piece, so its shape is kept exactly.
"""

import functools
from collections.abc import Sequence

import numpy as np

from .._basis import lattice, nodes, tensor_values
from .connectivity import first_alike
from .elements import Element


@functools.cache
def _pieces(element: Element, split: bool) -> np.ndarray:
    """Mark the element's corners whose centre each corner of each piece is."""
    bits, corners = lattice(*[2] * element.dim), element.corners
    if not split or not element.dim:
        return (bits[:, None] == corners).all(2)[None]
    vertex = np.stack([x @ np.arange(1, x.shape[1] + 1) for x in element.factors(corners)], 1)
    pieces = []
    for own, origin in zip(vertex, corners, strict=True):
        ends = np.flatnonzero((vertex != own).sum(1) == 1)
        spans = [np.vstack([own, vertex[ends[taken == 1]]]) for taken in bits]
        piece = np.array([(vertex[:, None] == span).any(1).all(1) for span in spans])
        mirrored = np.linalg.det(corners[ends] - origin) < 0
        pieces.append(piece[np.arange(len(bits)) ^ mirrored])
    return np.array(pieces)


def piece_nodes(element: Element, element_nodes: np.ndarray, split: bool) -> np.ndarray:
    """Interpolate (elements, nodes, dim) to the Gauss–Lobatto nodes of the pieces, x fastest."""
    pieces, dim = _pieces(element, split), element.dim
    xi = np.array(nodes(element.order))[lattice(*[element.order + 1] * dim)]
    corners = pieces @ element.corners / pieces.sum(2, keepdims=True)
    table = element.interpolation(tensor_values(1, xi) @ corners)
    return (table.reshape(-1, element.num_nodes) @ element_nodes).reshape(-1, len(xi), dim)


def piece_vertices(parts: Sequence[tuple[Element, np.ndarray]], split: bool) -> list[np.ndarray]:
    """Number the pieces' vertices conformingly, from the node numbers of cells and faces."""
    layouts = [
        np.unique(_pieces(e, split).reshape(-1, len(e.corners)), axis=0, return_inverse=True)
        for e, _ in parts
    ]
    most = sum(n.max(initial=0) + 27 * len(n) for _, n in parts)
    index = np.int32 if most < 2**31 else np.int64  # halves the time
    centres = [
        np.empty((len(numbers), len(spans)), index)
        for (_, numbers), (spans, _) in zip(parts, layouts, strict=True)
    ]
    start = 0
    for size in np.unique(np.concatenate([spans.sum(1) for spans, _ in layouts])):
        chosen = [spans.sum(1) == size for spans, _ in layouts]
        sets = [
            numbers.astype(index).take(spans[mask].nonzero()[1], axis=1).reshape(-1, size)
            for (_, numbers), (spans, _), mask in zip(parts, layouts, chosen, strict=True)
        ]
        found = [own[:, 0] for own in sets] if size == 1 else first_alike(*sets)
        for centre, mask, new in zip(centres, chosen, found, strict=True):
            centre[:, mask] = start + new.astype(index).reshape(len(centre), mask.sum())
        start += 1 + max(int(new.max(initial=0)) for new in found)
    return [
        centre.take(places.ravel(), axis=1).reshape(-1, 2**element.dim)
        for centre, (_, places), (element, _) in zip(centres, layouts, parts, strict=True)
    ]

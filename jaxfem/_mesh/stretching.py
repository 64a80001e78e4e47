"""The cells' aspect ratios decide which of them a smoother must relax together."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import scipy

from .._basis import lattice
from .._devices import on_host
from .._tracing import is_concrete
from .forest import Forest, corner_nodes, digest, side_corners
from .mesh import Mesh
from .numbering import number_nodes

_STRONG = 2.5  # how many times a cell is as long as it is thick across a face that joins a patch
_EXTREME = 25.0  # the aspect ratio from which all faces join
# Aspect ratios. Cells count as distorted from the first on. They count as stretched where the mean
# exceeds the second, or that of some neighbourhood exceeds the third.
_DISTORTED, _STRETCHED, _LOCALLY_STRETCHED = 1.8, 3.2, 8.0
_DEFINITE_TOLERANCE = 2  # a definite problem stands this much more stretching than a saddle point


def face_graph(forest: Forest) -> Any:
    """Return the dual graph, which joins each cell to itself and to its face neighbours."""

    def derive() -> Any:
        vertices = number_nodes(forest, 1)
        table = vertices.cell_nodes
        entries = np.ones(table.size), (np.arange(len(table)).repeat(table.shape[1]), table.ravel())
        corners = scipy.sparse.csr_array(entries, (len(table), vertices.extension.shape[0]))
        # Across one periodic cell, a vertex is several corners.
        counts = (corners @ abs(vertices.extension)).astype(np.float32)
        counts.data = np.maximum(np.floor(counts.data), 1)
        shared = counts @ (counts > 0).T
        return scipy.sparse.csr_array(shared.maximum(shared.T) >= 2 ** (forest.dim - 1))

    return forest.cached("face graph", derive)


class Stretching(NamedTuple):
    """These arrays measure how anisotropic each cell is, and in which directions."""

    forest: Forest
    aspects: np.ndarray  # for each cell, its longest extent over its shortest
    thinness: np.ndarray  # (cells, axes): its longest extent over that between two opposite faces

    @classmethod
    def of(cls, mesh: Mesh) -> "Stretching":
        """Measure a mesh whose nodes are concrete."""
        corners = on_host(mesh.nodes)[:, corner_nodes(mesh.dim, mesh.degree)].astype(float)
        corners = corners[mesh._topology.cells.rows]
        edges = (2 * lattice(*[2] * mesh.dim) - 1).T @ (corners - corners[:, :1])
        # A tangled or flat cell makes a solve fail later, with a message that says so.
        squares, axes = np.linalg.eigh(np.nan_to_num(edges @ edges.mT, posinf=0, neginf=0))
        ratios = (squares[:, -1:] + 1e-300) / np.maximum(squares, 1e-16 * squares[:, -1:] + 1e-300)
        thinness = np.sqrt((axes**2 * ratios[:, None]).sum(2))
        return cls(mesh._topology.forest, np.sqrt(ratios[:, 0]), thinness)

    def smoothed_aspects(self) -> np.ndarray:
        """Average the aspect ratios over neighbours, so that a lone flat cell counts for little."""
        graph, logarithms = face_graph(self.forest).astype(float), np.log(self.aspects)
        for _ in range(2):
            logarithms = graph @ logarithms / graph.sum(1)
        return np.exp(logarithms)

    def _strong_faces(self) -> Any:
        """Return the strongly coupled pairs of cells: both are thin across their common face."""
        dim, vertices = self.forest.dim, number_nodes(self.forest, 1)
        cell, side = np.nonzero(self.thinness.repeat(2, 1) > _STRONG)
        corners = vertices.cell_nodes[cell[:, None], side_corners(dim)[side]]
        faces = np.arange(len(cell)).repeat(corners.shape[1])
        shape = len(cell), vertices.extension.shape[0]
        incidence = scipy.sparse.csr_array((np.ones(corners.size), (faces, corners.ravel())), shape)
        support = (incidence @ abs(vertices.extension) > 0).astype(np.int8)
        first, second = (support @ support.T >= corners.shape[1]).nonzero()
        return cell[first], cell[second]

    def patches(self, whole_layers: bool) -> np.ndarray:
        """Number each cell's patch: a line of flat cells, a plane of long ones, or the cell alone.

        On extremely stretched cells a discontinuous pressure has modes that hardly act on the
        velocity, and that reach far. With `whole_layers`, those cells form one patch.
        """
        extreme = (self.aspects > _EXTREME) & whole_layers
        first, second = self._strong_faces()
        moderate = ~extreme[first] & ~extreme[second]
        links = scipy.sparse.coo_array(face_graph(self.forest))
        inside = extreme[links.row] & extreme[links.col]
        ends = np.r_[first[moderate], links.row[inside]], np.r_[second[moderate], links.col[inside]]
        graph = scipy.sparse.csr_array((np.ones(len(ends[0]), bool), ends), links.shape)
        return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]


@dataclasses.dataclass(frozen=True)
class CellShapes:
    """What a preconditioner is chosen by. Meshes that lead to the same choice compare equal.

    It is static, so an operator keeps it when its mesh is traced as an argument of `jit`.
    """

    is_distorted: bool
    is_stretched: bool
    patches_digest: bytes  # empty unless the cells are stretched
    stretching: Stretching = dataclasses.field(compare=False, repr=False)

    @classmethod
    def of(cls, mesh: Mesh, is_saddle: bool) -> CellShapes | None:
        """Judge the cells for a saddle point or a definite problem; None if they are traced."""
        if not is_concrete(mesh):
            return None
        stretching, tolerance = Stretching.of(mesh), 1 if is_saddle else _DEFINITE_TOLERANCE
        largest, is_stretched = stretching.aspects.max(), False
        if largest > tolerance * _STRETCHED:
            aspects = stretching.smoothed_aspects() / tolerance
            is_stretched = bool(aspects.mean() > _STRETCHED or aspects.max() > _LOCALLY_STRETCHED)
        patches = (
            digest(map(stretching.patches, sorted({False, is_saddle}))) if is_stretched else b""
        )
        return cls(is_saddle and bool(largest > _DISTORTED), is_stretched, patches, stretching)

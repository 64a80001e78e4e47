"""Mesh files hold Lagrange elements with equispaced nodes: simplices, products and pyramids."""

import dataclasses
import functools

import numpy as np
from numpy.polynomial.legendre import legvander

Shape = tuple[int, ...]  # the dimensions of the simplices whose product it is

POINT, LINE, TRIANGLE, TETRAHEDRON = (), (1,), (2,), (3,)
QUADRILATERAL, PRISM, HEXAHEDRON = (1, 1), (2, 1), (1, 1, 1)
PYRAMID = (1, 1, 1, 0)  # no product, but a hexahedron whose top is a point


@dataclasses.dataclass(frozen=True, eq=False)
class Element:
    """A reference element has all the nodes of its order, or only those on its edges."""

    shape: Shape
    order: int
    positions: np.ndarray  # (nodes, dim), from 0 to the order; the corners come first

    @property
    def dim(self) -> int:
        return sum(self.shape)

    @functools.cached_property
    def num_nodes(self) -> int:
        return len(self.positions)

    @functools.cached_property
    def corners(self) -> np.ndarray:
        count = 5 if self.shape == PYRAMID else int(np.prod([n + 1 for n in self.shape]))
        return self.positions[:count] // self.order

    def factors(self, rows: np.ndarray) -> list[np.ndarray]:
        """Split coordinates into those of each simplex in the product."""
        return np.split(rows, np.cumsum(self.shape), axis=-1)[:-1]

    def interpolation(self, xi: np.ndarray) -> np.ndarray:
        """Return the interpolation matrix from the nodes to points `xi` (..., dim) in [0, 1]."""
        table = self._basis(xi) @ np.linalg.inv(self._basis(self.positions / self.order))
        return np.where(abs(table - table.round()) < 1e-14, table.round(), table)

    def _basis(self, xi: np.ndarray) -> np.ndarray:
        if self.shape == PYRAMID:
            return self._pyramid_basis(xi)
        lines = legvander(2 * xi - 1, self.order)
        return lines[..., np.arange(self.dim), self._degrees].prod(-1)

    def _pyramid_basis(self, xi: np.ndarray) -> np.ndarray:
        """Evaluate the rational basis, which on each face matches the neighbour's polynomials."""
        i, j, k = np.indices([self.order + 1] * 3).reshape(3, -1)
        kept = np.maximum(i, j) + k <= self.order
        if kept.sum() > self.num_nodes:
            kept &= np.minimum(i, j) <= 1
        width = 1 - xi[..., 2:]
        in_cube = np.concatenate([xi[..., :2] / np.maximum(width, 1e-12), xi[..., 2:]], -1)
        x, y, z = np.moveaxis(legvander(2 * in_cube - 1, self.order), -2, 0)
        return (x[..., i] * y[..., j] * z[..., k] * width ** np.maximum(i, j))[..., kept]

    @functools.cached_property
    def _degrees(self) -> np.ndarray:
        """List the basis's degrees. Without inner nodes, at most one simplex is not linear."""
        every = np.indices([self.order + 1] * self.dim).reshape(self.dim, -1).T
        totals = np.stack([part.sum(1) for part in self.factors(every)], 1)
        kept = (totals <= self.order).all(1)
        if kept.sum() > self.num_nodes:
            kept &= (totals > 1).sum(1) <= 1
        return every[kept]

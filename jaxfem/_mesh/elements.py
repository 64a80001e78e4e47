"""The cells that meshers write: products of simplices, with equispaced nodes."""

import dataclasses
import functools

import numpy as np
from numpy.polynomial.legendre import legvander

Shape = tuple[int, ...]  # the dimensions of the simplices whose product it is

POINT, LINE, TRIANGLE, TETRAHEDRON = (), (1,), (2,), (3,)
QUADRILATERAL, PRISM, HEXAHEDRON = (1, 1), (2, 1), (1, 1, 1)


@dataclasses.dataclass(frozen=True, eq=False)
class Element:
    """A shape with nodes: all those of its order, or only those on its edges."""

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
        return self.positions[: int(np.prod([n + 1 for n in self.shape]))] // self.order

    def factors(self, rows: np.ndarray) -> list[np.ndarray]:
        """The columns that belong to each simplex."""
        return np.split(rows, np.cumsum(self.shape), axis=-1)[:-1]

    def interpolation(self, xi: np.ndarray) -> np.ndarray:
        """From the nodes to the points `xi` (..., dim) of the unit cell."""
        table = self._basis(xi) @ np.linalg.inv(self._basis(self.positions / self.order))
        return np.where(abs(table - table.round()) < 1e-14, table.round(), table)

    def _basis(self, xi: np.ndarray) -> np.ndarray:
        lines = legvander(2 * xi - 1, self.order)
        return lines[..., np.arange(self.dim), self._degrees].prod(-1)

    @functools.cached_property
    def _degrees(self) -> np.ndarray:
        """One polynomial for each node. Without inner nodes, one simplex at most is not linear."""
        every = np.indices([self.order + 1] * self.dim).reshape(self.dim, -1).T
        totals = np.stack([part.sum(1) for part in self.factors(every)], 1)
        kept = (totals <= self.order).all(1)
        if kept.sum() > self.num_nodes:
            kept &= (totals > 1).sum(1) <= 1
        return every[kept]

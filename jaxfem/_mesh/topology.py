"""What is static about a mesh: its cells' connections, its named parts, and its devices."""

import dataclasses
import functools
from collections.abc import Collection, Hashable, Iterable
from typing import Any

import numpy as np

from .._devices import Devices
from .forest import Descent, Forest, digest, side_nodes
from .layout import Layout
from .partition import cell_layout


@dataclasses.dataclass(frozen=True, eq=False)
class Topology:
    """The static part of a mesh, which is equal to any other of the same content.

    A face has the number cell * sides + side. The fields count cells as the whole mesh does, and
    the methods by their rows in `cells`, which differ on several devices.
    """

    forest: Forest
    boundaries: dict[str, np.ndarray] = dataclasses.field(repr=False)  # the faces of each
    regions: dict[str, np.ndarray] = dataclasses.field(default_factory=dict, repr=False)  # cells
    is_revolved: bool = False
    devices: Devices = dataclasses.field(default_factory=Devices)

    def __repr__(self) -> str:
        return f"Topology({self.forest.num_cells} cells, boundaries={list(self.boundaries)})"

    @functools.cached_property
    def _key(self) -> Hashable:
        parts = ((tuple(each), digest(each.values())) for each in (self.boundaries, self.regions))
        return self.forest, *parts, self.is_revolved, self.devices

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Topology) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def replace(self, **changes: Any) -> "Topology":
        return dataclasses.replace(self, **changes)

    @functools.cached_property
    def cells(self) -> Layout:
        return cell_layout(self.forest, self.devices)

    def _placed(self, faces: np.ndarray) -> np.ndarray:
        if not self.devices:
            return faces
        cells, sides = np.divmod(faces, 2 * self.forest.dim)
        return self.cells.rows[cells].astype(int) * 2 * self.forest.dim + sides

    @property
    def outer_faces(self) -> np.ndarray:
        return self._placed(np.flatnonzero(self.forest.outer))

    def faces(self, name: str) -> np.ndarray:
        if name not in self.boundaries:
            known = ", ".join(map(repr, self.boundaries)) or "none; see mesh.name_boundary"
            raise ValueError(f"Unknown boundary {name!r}. The mesh's boundaries are: {known}.")
        return self._placed(self.boundaries[name])

    def faces_of(self, names: Iterable[str]) -> np.ndarray:
        """Return the faces of any number of boundaries, each once."""
        return np.unique(np.concatenate([np.zeros(0, int), *map(self.faces, names)]))

    def region(self, name: str) -> np.ndarray:
        """Return the cells of a region, numbered as in the whole mesh."""
        if name not in self.regions:
            known = ", ".join(map(repr, self.regions)) or "none; see mesh.name_region"
            raise ValueError(f"Unknown region {name!r}. The mesh's regions are: {known}.")
        return self.regions[name]

    def ordered(self, names: Collection[str]) -> list[str]:
        """Return these names of boundaries, which must exist, in the mesh's own order."""
        for name in names:
            self.faces(name)
        return [name for name in self.boundaries if name in names]

    def refine(self, marked: np.ndarray) -> tuple["Topology", Descent]:
        forest, descent = self.forest.refine(marked)
        touches = side_nodes(forest.dim, 1).T[descent.child] | (descent.child < 0)[:, None]

        def inherited(faces: np.ndarray) -> np.ndarray:
            mask = np.zeros(self.forest.outer.shape, bool)
            mask.flat[faces] = True
            return np.flatnonzero(mask[descent.source] & touches)

        boundaries = {name: inherited(faces) for name, faces in self.boundaries.items()}
        regions = {
            name: np.flatnonzero(np.isin(descent.source, cells))
            for name, cells in self.regions.items()
        }
        return self.replace(forest=forest, boundaries=boundaries, regions=regions), descent

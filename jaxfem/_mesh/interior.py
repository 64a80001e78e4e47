"""The faces between cells, each seen from both of its sides."""

from typing import NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Array

from .._basis import Rule
from .._devices import Devices
from .._tracing import on_device
from .forest import Forest, Links, join_links
from .geometry import Faces, Geometry, Tabulated, tabulate, turn_onto


class FacePairs(NamedTuple):
    """Some faces between cells. On a hanging one, side 0 is the finer cell."""

    cells: np.ndarray  # (2, faces)
    turns: np.ndarray  # (2, faces); they give both sides the same coordinates along the face
    is_hanging: bool


def _hanging_links(forest: Forest, depth: int) -> Links:
    """Link the children of split cells to the whole cells beside them.

    Each pair's corners begin with the one that they share, so the child covers the first quadrant.
    """
    links, split, numbers = forest.levels[depth].links, forest.split[depth], forest.cell_numbers()
    links = links.select(split[links.cells].sum(1) == 1)
    order = np.where(split[links.cells[:, :1]], [0, 1], [1, 0])
    cells = np.take_along_axis(links.cells, order, 1)
    corners = np.take_along_axis(links.corners, order[..., None], 1)
    first, count = (np.cumsum(split) - 1)[cells[:, 0]] * 2**forest.dim, corners.shape[-1]

    def at(corner: int) -> Links:
        children = numbers[depth + 1][first + corners[:, 0, corner]]
        pairs = np.stack([children, numbers[depth][cells[:, 1]]], 1)
        return Links(pairs, corners[..., np.arange(count) ^ corner], links.wraps)

    return join_links(list(map(at, range(count))))


def face_pairs(forest: Forest) -> list[FacePairs]:
    """Return the faces between cells of one size, and the hanging ones, where there are any."""

    def derive() -> list[FacePairs]:
        even = []
        for level, split, numbers in zip(
            forest.levels, forest.split, forest.cell_numbers(), strict=True
        ):
            links = level.links.select(~split[level.links.cells].any(1))
            even.append(links._replace(cells=numbers[links.cells]))
        hanging = [_hanging_links(forest, depth) for depth in range(len(forest.levels) - 1)]
        groups = [(join_links(parts), parts is hanging) for parts in (even, hanging) if parts]
        return [
            FacePairs(links.cells.T, turn_onto(links.corners, forest.dim).T, is_hanging)
            for links, is_hanging in groups
            if len(links.cells)
        ]

    return forest.cached("face pairs", derive)


class Interior(Geometry):
    """The geometry of some faces between cells. Its own arrays are those of side 0."""

    pair: tuple[Tabulated, Tabulated]
    group: int = eqx.field(static=True)  # among `face_pairs`

    @classmethod
    def of(
        cls,
        forest: Forest,
        group: int,
        cell_nodes: Array,
        degree: int,
        rule: Rule,
        is_revolved: bool,
    ) -> "Interior":
        pairs, devices = face_pairs(forest)[group], Devices()

        def side(which: int) -> Tabulated:
            cells, turns = on_device(pairs.cells[which]), on_device(pairs.turns[which])
            faces = Faces(cells, turns, None, None, forest.dim, devices)
            halved = Rule(tuple((x - 1) / 2 for x in rule.points), rule.weights)
            own = halved if which and pairs.is_hanging else rule
            table = tabulate(cell_nodes, degree, own, faces, None, devices, is_revolved)
            return Tabulated(faces, table.points, rule, table.stored, table.cells_last)

        first = side(0)
        return cls(first.faces, first.points, rule, (first, side(1)), group)

    @property
    def sides(self) -> tuple[Geometry, ...]:
        return self.pair

    @property
    def count(self) -> int:
        return self.pair[0].count

    @property
    def dtype(self) -> np.dtype:
        return self.pair[0].dtype

    def tabulated(self) -> Tabulated:
        return self.pair[0]

"""Read Gmsh's MSH format."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from . import msh2
from .gmsh_elements import Shape, shape_of, x_fastest
from .msh_sections import SAVE_AGAIN, Numbers, damaged, file_format, sections

Key = tuple[int, int]  # a dimension, and a tag that is unique within it

_NAME = re.compile(r'^\s*(\d)[ \t]+(\d+)[ \t]+"(.*)"\s*$', re.MULTILINE)


class Block(NamedTuple):
    """Elements of one shape that belong to the same groups."""

    shape: Shape
    nodes: np.ndarray  # indices of equispaced points (elements, nodes), x fastest
    labels: np.ndarray  # what the file calls the elements
    groups: tuple[str, ...]


def read_msh(data: bytes) -> tuple[np.ndarray, list[Block]]:
    """The points (count, 3) and the elements of all dimensions."""
    bodies = _bodies(data)
    version, types = file_format(bodies["MeshFormat"][0])
    numbers = lambda name: [Numbers(name, body, types) for body in bodies.get(name, [])]
    names = _names(b"".join(bodies.get("PhysicalNames", [])))
    if version == 2:
        nodes = _Nodes([block for section in numbers("Nodes") for block in msh2.nodes(section)])
        blocks = []
        for section in numbers("Elements"):
            for element_type, rows, physical in msh2.elements(section):
                shape = shape_of(element_type)
                for group in np.unique(physical).tolist():
                    part = rows[physical == group]
                    name = (names.get((shape.dim, group)) or str(group),) if group else ()
                    blocks.append(
                        Block(shape, nodes.find(part)[:, x_fastest(shape)], part[:, 0], name)
                    )
        return nodes.points, blocks
    groups = {
        (dim, tag): tuple(names.get((dim, group)) or str(group) for group in physical)
        for section in numbers("Entities")
        for (dim, tag), physical in _entities(section)
    }
    nodes = _Nodes([block for section in numbers("Nodes") for block in _nodes(section)])
    elements = [block for section in numbers("Elements") for block in _elements(section)]
    return nodes.points, [
        Block(shape, nodes.find(rows)[:, x_fastest(shape)], rows[:, 0], groups.get(entity, ()))
        for entity, shape, rows in elements
        if len(rows)
    ]


def _bodies(data: bytes) -> dict[str, list[bytes]]:
    bodies: dict[str, list[bytes]] = {}
    for name, body in sections(data):
        bodies.setdefault(name, []).append(body)
    if "MeshFormat" not in bodies:
        raise ValueError(f"It is not a Gmsh mesh: it has no $MeshFormat section. {SAVE_AGAIN}")
    if "PartitionedEntities" in bodies:
        raise ValueError("It is partitioned. In Gmsh, use Mesh > Unpartition and save it again.")
    for name in "Nodes", "Elements":
        if name not in bodies:
            raise ValueError(
                f"It has no ${name} section: it is truncated, or was saved before meshing. "
                f"{SAVE_AGAIN}"
            )
    return bodies


def _names(body: bytes) -> dict[Key, str]:
    found = _NAME.findall(body.decode(errors="replace"))
    return {(int(dim), int(tag)): name for dim, tag, name in found}


def _entities(numbers: Numbers) -> Iterator[tuple[Key, list[int]]]:
    for dim, count in enumerate(numbers.take("size", 4)):
        for _ in range(count):
            tag = numbers.one("int")
            numbers.take("double", 6 if dim else 3)  # the bounding box
            physical = numbers.take("int", numbers.one("size"))
            if dim:
                numbers.take("int", numbers.one("size"))  # the entities that bound it
            yield (dim, tag), abs(physical).tolist()  # the sign is an orientation
    numbers.finish()


def _block_headers(numbers: Numbers) -> Iterator[tuple[Key, int, int]]:
    """Each block's entity, type and count. The caller takes its contents in between."""
    blocks, total, _, _ = numbers.take("size", 4).tolist()
    held = 0
    for _ in range(blocks):
        dim, tag, kind = numbers.take("int", 3).tolist()
        count = numbers.one("size")
        held += count
        yield (dim, tag), kind, count
    if held != total:
        raise damaged(numbers.section, f"it gives a count of {total}, but holds {held}")
    numbers.finish()


def _nodes(numbers: Numbers) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for (dim, _), parametric, count in _block_headers(numbers):
        width = 3 + (min(abs(dim), 3) if parametric else 0)
        yield numbers.take("size", count), numbers.take("double", count, width)[:, :3]


def _elements(numbers: Numbers) -> Iterator[tuple[Key, Shape, np.ndarray]]:
    for entity, element_type, count in _block_headers(numbers):
        shape = shape_of(element_type)
        yield entity, shape, numbers.take("size", count, 1 + shape.num_nodes)


class _Nodes:
    """The points in the order of their tags, which may have gaps."""

    def __init__(self, blocks: list[tuple[np.ndarray, np.ndarray]]):
        if not any(len(tags) for tags, _ in blocks):
            raise ValueError("It has no nodes. In Gmsh, generate the mesh before saving it.")
        tags, points = map(np.concatenate, zip(*blocks, strict=True))
        order = np.argsort(tags, kind="stable")
        self.tags, self.points = tags[order], points[order]
        if len(twice := self.tags[1:][np.diff(self.tags) == 0]):
            raise damaged("Nodes", f"it lists node {twice[0]} twice")
        if len(bad := self.tags[~(abs(self.points) < 1e30).all(1)]):
            raise damaged("Nodes", f"node {bad[0]} has a coordinate that is NaN or huge")

    def find(self, rows: np.ndarray) -> np.ndarray:
        """The indices of the nodes in `rows`, each of which begins with its element's tag."""
        wanted = rows[:, 1:]
        indices = np.searchsorted(self.tags[:-1], wanted)
        if len(missing := np.argwhere(self.tags[indices] != wanted)):
            row, column = missing[0]
            fault = f"element {rows[row, 0]} uses node {wanted[row, column]}, which does not exist"
            raise damaged("Elements", fault)
        return indices

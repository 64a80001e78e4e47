"""Read the sections of MSH 4.1, where elements come in blocks whose entities carry the groups."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .msh_sections import Elements, EntityKey, MshFile, SectionReader, damaged
from .node_orders import gmsh_element, unsupported


class _Entity(NamedTuple):
    groups: tuple[int, ...] = ()
    partitions: tuple[int, ...] = ()


def nodes(file: MshFile) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for numbers in file.numbers("Nodes"):
        for (dim, _), parametric, count in _block_headers(numbers):
            width = 3 + (min(abs(dim), 3) if parametric else 0)
            yield numbers.take("size", count), numbers.take("double", count, width)[:, :3]


def elements(file: MshFile) -> Iterator[Elements]:
    entities: dict[EntityKey, _Entity] = {}
    for section in "Entities", "PartitionedEntities":
        for numbers in file.numbers(section):
            entities.update(_entities(numbers, partitioned=section != "Entities"))
    held = set()
    for numbers in file.numbers("Elements"):
        for key, element_type, count in _block_headers(numbers):
            entity = entities.get(key, _Entity())
            if element := gmsh_element(element_type):
                rows = numbers.take("size", count, 1 + element.num_nodes)
                held.update(entity.partitions if len(entity.partitions) == 1 else ())
                yield element, rows, dict.fromkeys(entity.groups, np.arange(count))
            elif count:
                raise unsupported(element_type, numbers.one("size"))
    total = len({part for entity in entities.values() for part in entity.partitions})
    if len(held) == 1 < total:
        raise ValueError(
            f"It holds only partition {min(held)} of {total}. In Gmsh, set "
            "Mesh.PartitionSplitMeshFiles = 0 or use Mesh > Unpartition, and save it again."
        )


def _entities(numbers: SectionReader, partitioned: bool) -> Iterator[tuple[EntityKey, _Entity]]:
    if partitioned:
        numbers.one("size")  # the number of partitions, empty ones included
        numbers.take("int", numbers.one("size"), 2)  # ghost entities
    listed = lambda: tuple(numbers.take("int", numbers.one("size")).tolist())
    for dim, count in enumerate(numbers.take("size", 4)):
        for _ in range(count):
            tag, parent_dim, partitions = numbers.one("int"), dim, ()
            if partitioned:
                parent_dim, _ = numbers.take("int", 2)
                partitions = listed()
            numbers.take("double", 6 if dim else 3)  # the bounding box
            groups = tuple(map(abs, listed()))  # the sign is an orientation
            if dim:
                listed()  # the entities that bound it
            # A cut between partitions repeats the groups of what it cuts.
            yield (dim, tag), _Entity(groups if parent_dim == dim else (), partitions)
    numbers.finish()


def _block_headers(numbers: SectionReader) -> Iterator[tuple[EntityKey, int, int]]:
    """Yield each block's entity, type and count. The caller reads its contents in between."""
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

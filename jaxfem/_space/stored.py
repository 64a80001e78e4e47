"""Fields as `save` writes them: cell by cell, so that no file depends on how nodes are numbered."""

from typing import Any

from jaxtyping import Array

from .._mesh import Mesh
from .space import Space


def space_parts(space: Space) -> dict[str, Any]:
    """Return all that defines a space on a given mesh."""
    return {name: getattr(space, name) for name in ("degree", "components", "discontinuous")}


def space_from(mesh: Mesh, parts: dict[str, Any]) -> Space:
    return Space(mesh, parts["degree"], parts["components"], parts["discontinuous"])


def by_cell(space: Space, u: Array) -> Array:
    """Return a field's values in each cell of the whole mesh."""
    return space.mesh._topology.cells.collect(space.gather(u))


def from_cells(space: Space, values: Array) -> Array:
    """Undo `by_cell`, for a space that is not split."""
    flat = space._checked(values, "A stored field", local=True).reshape(-1, *space._value_shape)
    return flat if space.discontinuous else flat[space._numbering.owners[: space.num_nodes]]

"""What files and figures show: named fields on one mesh, and their values inside its cells."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from .._basis.polynomials import lattice, tensor_values
from .._flow.solution import FlowSolution
from .._mesh.mesh import Mesh
from .._operators.coefficients import Field, PerCell
from .._space.modes import modal_value
from .._tracing import is_concrete

Quantity = Field | PerCell
Showable = FlowSolution | Mesh | Quantity
Result = Showable | Mapping[str, Showable]

FLOW_FIELDS = "velocity", "pressure"


class Contents(NamedTuple):
    mesh: Mesh
    quantities: dict[str, Quantity]
    boundaries: dict[str, np.ndarray]  # those of a Mesh that was itself given


def contents(result: Result, mesh: Mesh | None = None, only: str | None = None) -> Contents:
    """Check and name what `result` holds. With `only`, a flow derives no other field."""
    items = dict(result) if isinstance(result, Mapping) else {"value": result}
    for name, item in items.items():
        _check(name, item)
    if mesh is not None:
        _check("mesh", mesh)
    mesh = _common_mesh([*items.values(), mesh])
    quantities, flows = {}, sum(isinstance(item, FlowSolution) for item in items.values())
    makers = [pair for name, item in items.items() for pair in _makers(name, item, flows > 1)]
    names = [name for name, _ in makers]
    if only is not None and only not in names:
        raise ValueError(f"Unknown field {only!r}. The fields are: {names}.")
    for name, make in makers:
        if names.count(name) > 1:
            raise ValueError(f"Two fields are called {name!r}. Rename one.")
        if only in (None, name):
            quantities[name] = quantity = make()
            if isinstance(quantity, PerCell) and quantity.array.shape[:1] != (mesh.num_cells,):
                raise ValueError(
                    f"{name!r} must have a row for each of the {mesh.num_cells} cells, not the "
                    f"shape {quantity.array.shape}."
                )
    named = [item.topology.boundaries for item in items.values() if isinstance(item, Mesh)]
    return Contents(mesh, quantities, {k: v for each in named for k, v in each.items()})


def _makers(name: str, item: Showable, prefixed: bool) -> Iterator[tuple[str, Any]]:
    if isinstance(item, FlowSolution):
        for field in FLOW_FIELDS:
            make = functools.partial(getattr, item, f"{field}_field")
            yield f"{name}.{field}" if prefixed else field, make
    elif not isinstance(item, Mesh):
        yield name, lambda: item


def _check(name: str, item: Any) -> None:
    if not isinstance(name, str):
        raise TypeError(f"A field's name must be a string, not {name!r}.")
    if not isinstance(item, Showable):
        raise TypeError(
            f"Expected a FlowSolution, Field, PerCell or Mesh, not {type(item).__name__}. An "
            "array, such as the `.value` from `solve`, needs its space: Field(space, array)."
        )
    if not is_concrete(item):
        raise ValueError("Files and figures need concrete values. Call this outside jit and grad.")
    if (mesh := _mesh_of(item)) is not None and mesh.nodes.ndim != 3:
        raise ValueError(
            f"This is a stack of {len(mesh.nodes)} results. Write them with write_pvd, or take one "
            "with jax.tree.map(lambda array: array[i], stack)."
        )


def _mesh_of(item: Showable | None) -> Mesh | None:
    if isinstance(item, FlowSolution):
        return item.operator.spaces[0].mesh
    if isinstance(item, Field):
        return item.space.mesh
    return item if isinstance(item, Mesh) else None


def _common_mesh(items: list[Showable | None]) -> Mesh:
    meshes = [mesh for item in items if (mesh := _mesh_of(item)) is not None]
    if not meshes:
        raise ValueError("There is no mesh to show this on. PerCell values need mesh=.")
    if not all(np.array_equal(mesh.nodes, meshes[0].nodes) for mesh in meshes[1:]):
        raise ValueError("The fields lie on different meshes. Give each mesh a call of its own.")
    return meshes[0]


def even_points(dim: int, divisions: int) -> np.ndarray:
    """An equispaced grid on the reference cell, shaped (points, dim), x fastest."""
    return lattice(*[divisions + 1] * dim) * 2 / divisions - 1


def sample(item: Mesh | Quantity, xi: np.ndarray, cells: Any = slice(None)) -> np.ndarray:
    """Positions or values at the same reference points in each cell: (cells, points, width)."""
    if isinstance(item, Mesh):
        return tensor_values(item.degree, xi) @ np.asarray(item.nodes)[cells]
    if isinstance(item, PerCell):
        rows = np.asarray(item.array, float).reshape(len(item.array), 1, -1)
        return np.repeat(rows[cells], len(xi), 1)
    space = item.space
    by_cell = np.atleast_3d(space.gather(item.array))[cells]
    if space.frames is None:
        return tensor_values(space.degree, xi) @ by_cell
    x = sample(space.mesh, xi, cells)
    return np.asarray(_modal_values(by_cell, np.asarray(space.frames)[cells], x, space.degree))


@functools.partial(jax.jit, static_argnums=3)
def _modal_values(modes: Any, frames: Any, x: Any, degree: int) -> jax.Array:
    at_point = functools.partial(modal_value, degree=degree)
    return jax.vmap(jax.vmap(at_point, (None, None, 0)))(modes, frames, x)

"""Collect the named fields that files and figures show, and sample them inside cells."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from .._basis import lattice, tensor_values
from .._flow import FlowSolution
from .._mesh import Mesh
from .._operators import Field, PerCell
from .._solvers import Solution
from .._space import modal_value
from .._tracing import is_concrete

Quantity = Field | PerCell
Showable = FlowSolution | Solution | Mesh | Quantity
Result = Showable | Mapping[str, Showable]


class Contents(NamedTuple):
    mesh: Mesh
    quantities: dict[str, Quantity]
    boundaries: dict[str, np.ndarray]  # those of a Mesh that was itself given
    regions: dict[str, np.ndarray]  # likewise
    is_ours: bool  # of the processes that share a result, one writes it


def contents(
    result: Result, mesh: Mesh | None = None, only: Collection[str | None] | None = None
) -> Contents:
    """Check and name the fields of `result`, or `only` some, where None means the first.

    What is split between devices is gathered, so every process must call this.
    """
    items = _named(result)
    for name, item in [*items.items(), *([] if mesh is None else [("mesh", mesh)])]:
        _check(name, item)
    meshes = [each for item in (*items.values(), mesh) if (each := _mesh_of(item)) is not None]
    mesh, makers = _common_mesh([each.whole() for each in meshes]), _lazy_fields(items)
    quantities = {}
    for name in makers if only is None else only:
        if not makers:
            raise ValueError("A Mesh alone has no field. Draw it with plot.mesh.")
        name = next(iter(makers)) if name is None else name
        if name not in makers:
            raise ValueError(f"Unknown field {name!r}. The fields are: {', '.join(makers)}.")
        quantity = makers[name]()
        quantities[name] = quantity.whole() if isinstance(quantity, Field) else quantity
        if isinstance(quantity, PerCell) and quantity.array.shape[:1] != (mesh.num_cells,):
            raise ValueError(
                f"{name!r} must have a row for each of the {mesh.num_cells} cells, not the shape "
                f"{quantity.array.shape}."
            )
    given = [item._topology for item in items.values() if isinstance(item, Mesh)]
    boundaries = {name: faces for each in given for name, faces in each.boundaries.items()}
    regions = {name: cells for each in given for name, cells in each.regions.items()}
    is_ours = all(each._devices.leads for each in meshes)
    return Contents(mesh, quantities, boundaries, regions, is_ours)


def _named(result: Result) -> dict[str, Showable]:
    """Put a solution's named fields in its place. Their names get its key if they are not alone."""
    if not isinstance(result, Mapping):
        return dict(result.fields) if isinstance(result, Solution) else {"value": result}
    pairs, count = [], sum(isinstance(item, Solution | FlowSolution) for item in result.values())
    for key, item in result.items():
        if not isinstance(item, Solution):
            pairs.append((key, item))
        elif isinstance(item.value, Mapping | tuple):
            pairs += [
                (f"{key}.{name}" if count > 1 else name, f) for name, f in item.fields.items()
            ]
        else:
            pairs.append((key, item.fields["value"]))
    return _distinct(pairs)


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise ValueError(f"Two fields are called {name!r}. Rename one.")
    return dict(pairs)


def _lazy_fields(items: dict[str, Showable]) -> dict[str, Callable[[], Quantity]]:
    """Return a function for each field, so that a flow derives only those that are shown."""
    pairs, flows = [], sum(isinstance(item, FlowSolution) for item in items.values())
    for name, item in items.items():
        if isinstance(item, FlowSolution):
            prefix = f"{name}." if flows > 1 else ""
            makers = {f: partial(getattr, item, f"{f}_field") for f in item._field_names}
            pairs += [(prefix + f, maker) for f, maker in makers.items()]
        elif not isinstance(item, Mesh):
            pairs.append((name, lambda item=item: item))
    return _distinct(pairs)


def _check(name: str, item: Any) -> None:
    if not isinstance(name, str):
        raise TypeError(f"A field's name must be a string, not {name!r}.")
    if not isinstance(item, Showable):
        raise TypeError(
            f"Expected a solution, Field, PerCell or Mesh, not {type(item).__name__}. An array "
            "needs its space: give the solution itself, op.fields(u) or Field(space, array)."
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
        return item._operator._spaces[0].mesh
    if isinstance(item, Field):
        return item.space.mesh
    return item if isinstance(item, Mesh) else None


def _common_mesh(meshes: list[Mesh]) -> Mesh:
    if not meshes:
        raise ValueError("There is no mesh to show this on. PerCell values need mesh=.")
    if not all(np.array_equal(mesh.nodes, meshes[0].nodes) for mesh in meshes[1:]):
        raise ValueError("The fields lie on different meshes. Give each mesh a call of its own.")
    return meshes[0]


def even_points(dim: int, divisions: int) -> np.ndarray:
    """Return an equispaced grid on the reference cell, shaped (points, dim), x fastest."""
    return lattice(*[divisions + 1] * dim) * 2 / divisions - 1


def sample(item: Mesh | Quantity, xi: np.ndarray, cells: Any = slice(None)) -> np.ndarray:
    """Evaluate positions or values at reference points `xi`, shaped (cells, points, width)."""
    if isinstance(item, Mesh):
        return tensor_values(item.degree, xi) @ np.asarray(item.nodes)[cells]
    if isinstance(item, PerCell):
        rows = np.asarray(item.array, float).reshape(len(item.array), 1, -1)
        return np.repeat(rows[cells], len(xi), 1)
    space = item.space
    by_cell = np.atleast_3d(space.gather(item.array))[cells]
    if space._frames is None:
        return tensor_values(space.degree, xi) @ by_cell
    x = sample(space.mesh, xi, cells)
    return np.asarray(_modal_values(by_cell, np.asarray(space._frames)[cells], x, space.degree))


@partial(jax.jit, static_argnums=3)
def _modal_values(modes: Any, frames: Any, x: Any, degree: int) -> jax.Array:
    at_point = lambda modes, frame, x: modal_value(modes, frame, x, degree)[0]
    return jax.vmap(jax.vmap(at_point, (None, None, 0)))(modes, frames, x)

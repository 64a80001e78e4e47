"""A cell is tangled if the determinant of its Jacobian vanishes or changes sign."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._basis import lattice, nodes, tensor_values
from .._loops import in_pieces

_ENTRIES_ON_HOST, _ENTRIES_ON_DEVICE = 1 << 17, 1 << 21  # at once
_WORTH_COMPILING = 1 << 23  # entries


def _entries(cell_nodes: Any) -> int:
    """Return about how many coordinates the test points have."""
    return cell_nodes.size * 2 ** cell_nodes.shape[-1]


@functools.lru_cache(2)
def _slopes(dim: int, degree: int) -> list[np.ndarray]:
    """Return the matrices from a cell's nodes to its reference derivatives at test points."""
    xi = np.array(nodes(2 * degree))[lattice(*[2 * degree + 1] * dim)]
    return [tensor_values(degree, xi, slope) for slope in range(dim)]


def _determinant(rows: list[list[Any]]) -> Any:
    if len(rows) == 1:
        return rows[0][0]
    minor = lambda i: _determinant([row[1:] for row in rows[:i] + rows[i + 1 :]])
    terms = [row[0] * minor(i) for i, row in enumerate(rows)]
    return functools.reduce(lambda rest, term: term - rest, terms[::-1])


def _signs(cell_nodes: Any, degree: int) -> Any:
    """Return the sign of each cell's Jacobian, or 0 if it is tangled, in NumPy or JAX."""
    local = [x - x[:1] for x in cell_nodes.T.copy()]
    determinant = _determinant([[s @ x for s in _slopes(len(local), degree)] for x in local])
    mean = determinant.mean(0)
    # A straight angle at a corner leaves the Jacobian zero there, which does no harm.
    slack = 1e-3 if cell_nodes.dtype == np.float32 else 1e-9
    sound = (determinant / mean[None] > -slack).all(0)
    return 1 * (sound & (mean > 0)) - 1 * (sound & (mean < 0))


@functools.partial(jax.jit, static_argnames="degree")
def _signs_on_device(cell_nodes: Array, degree: int) -> Array:
    at_once = max(_ENTRIES_ON_DEVICE * len(cell_nodes) // _entries(cell_nodes), 1)
    with jax.default_matmul_precision("highest"):
        return in_pieces(lambda rows: _signs(cell_nodes[rows], degree), len(cell_nodes), at_once)


@np.errstate(all="ignore")
def orientations(cell_nodes: np.ndarray | Array, degree: int) -> np.ndarray:
    """Return 1 for each right-handed cell, -1 for each mirrored one, and 0 for a tangled one."""
    if isinstance(cell_nodes, Array) and _entries(cell_nodes) > _WORTH_COMPILING:
        with jax.ensure_compile_time_eval():
            return np.asarray(_signs_on_device(cell_nodes, degree))
    count = 1 + min(_entries(cell_nodes) // _ENTRIES_ON_HOST, len(cell_nodes) // 64)
    parts = np.array_split(np.asarray(cell_nodes), count)
    return np.concatenate([_signs(part, degree) for part in parts])


def nan_where_tangled(cell_nodes: Array, degree: int) -> Array:
    """Set the nodes of tangled cells to NaN, since traced nodes cannot be refused at once."""
    sound = _signs_on_device(jax.lax.stop_gradient(cell_nodes), degree) != 0
    return cell_nodes * jnp.where(sound, 1, jnp.nan).astype(cell_nodes.dtype)[:, None, None]


def reject_tangled(
    tangled: np.ndarray, cell_nodes: Any, advice: str, labels: np.ndarray | None = None
) -> None:
    """Raise if any cell is marked as tangled, and name the first."""
    if tangled.any():
        cell = tangled.argmax()
        place = np.array2string(np.asarray(cell_nodes)[cell].mean(0), precision=6, separator=", ")
        labels = np.arange(len(tangled)) if labels is None else labels  # pieces share a label
        bad, total = len(np.unique(labels[tangled])), len(np.unique(labels))
        raise ValueError(
            f"Cell {labels[cell]}, near {place}, is tangled: it is "
            f"flat, not convex or folded over ({bad} of {total} cells are). "
            f"{advice}"
        )

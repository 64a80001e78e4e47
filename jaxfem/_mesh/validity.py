"""Find cells that are tangled."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._basis.polynomials import lattice, nodes, tensor_values
from .geometry import adjugate

_ENTRIES_AT_ONCE = 1 << 20


def _signs(cell_nodes: Any, degree: int) -> Any:
    """For each cell 1 or -1, the sign of its Jacobian, or 0 if that vanishes or changes."""
    dim, samples = cell_nodes.shape[-1], 2 * degree + 1
    xi = np.array(nodes(samples - 1))[lattice(*[samples] * dim)]
    slopes = [tensor_values(degree, xi, slope).T for slope in range(dim)]
    local = cell_nodes - cell_nodes[:, :1]
    determinant = adjugate([[local[..., i] @ s for s in slopes] for i in range(dim)])[1]
    mean = determinant.mean(1, keepdims=True)
    # A straight angle at a corner leaves the Jacobian zero there, which does no harm.
    slack = 1e-3 if cell_nodes.dtype == np.float32 else 1e-9
    sound = (determinant / mean > -slack).all(1)
    return 1 * (sound & (mean[:, 0] > 0)) - 1 * (sound & (mean[:, 0] < 0))


@np.errstate(all="ignore")
def orientations(cell_nodes: np.ndarray, degree: int) -> np.ndarray:
    parts = cell_nodes.size * 2 ** cell_nodes.shape[-1] // _ENTRIES_AT_ONCE + 1
    return np.concatenate([_signs(part, degree) for part in np.array_split(cell_nodes, parts)])


def nan_where_tangled(cell_nodes: Array, degree: int) -> Array:
    """For traced nodes, which cannot be refused at once."""
    with jax.default_matmul_precision("highest"):
        sound = _signs(jax.lax.stop_gradient(cell_nodes), degree) != 0
    return cell_nodes * jnp.where(sound, 1, jnp.nan).astype(cell_nodes.dtype)[:, None, None]


def reject_tangled(
    tangled: np.ndarray, cell_nodes: np.ndarray, advice: str, labels: np.ndarray | None = None
) -> None:
    if tangled.any():
        cell = tangled.argmax()
        place = np.array2string(cell_nodes[cell].mean(0), precision=6, separator=", ")
        raise ValueError(
            f"Cell {cell if labels is None else labels[cell]}, near {place}, is tangled: it is "
            f"flat, not convex or folded over ({tangled.sum()} of {len(tangled)} cells are). "
            f"{advice}"
        )

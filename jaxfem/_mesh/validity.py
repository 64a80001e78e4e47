"""Find cells that are tangled, in NumPy."""

import numpy as np

from .._basis.polynomials import lattice, nodes, tensor_values
from .geometry import adjugate

_ENTRIES_AT_ONCE = 1 << 20


def orientations(cell_nodes: np.ndarray, degree: int) -> np.ndarray:
    """For each cell 1 or -1, the sign of its Jacobian, or 0 if that vanishes or changes."""
    dim, samples = cell_nodes.shape[-1], 2 * degree + 1
    xi = np.array(nodes(samples - 1))[lattice(*[samples] * dim)]
    slopes = [tensor_values(degree, xi, slope).T for slope in range(dim)]
    signs = []
    for part in np.array_split(cell_nodes, len(cell_nodes) * len(xi) // _ENTRIES_AT_ONCE + 1):
        local = (part - part[:, :1]).astype(float)
        determinant = adjugate([[local[..., i] @ s for s in slopes] for i in range(dim)])[1]
        mean = determinant.mean(1, keepdims=True)
        # A straight angle at a corner leaves the Jacobian zero there, which does no harm.
        slack = 1e-3 if part.dtype == np.float32 else 1e-9
        sound = (determinant * mean > -slack * mean**2).all(1)
        signs.append(np.where(sound, np.sign(mean[:, 0]), 0))
    return np.concatenate(signs)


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

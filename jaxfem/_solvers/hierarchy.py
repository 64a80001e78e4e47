"""The assembled levels of multigrid for one space, built on the host from the matrix at degree 1.

Aggregates are smoothed with that matrix itself, so they follow jumps in its coefficients.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import linalg, sparse

from .._operators.elements import assemble_on_host, element_unknowns
from .._space.space import Space
from .coarsening import Rows, descend, padded, width

_LARGEST_DENSE = 400


class AssembledLevel(NamedTuple):
    matrix: Rows
    weights: Any  # Jacobi's, scaled so that the eigenvalues end at 1
    prolongation: Rows


def reciprocal_on_host(values: np.ndarray) -> np.ndarray:
    return np.divide(1, values, out=np.zeros_like(values), where=values != 0)


def _jacobi_weights(matrix: sparse.csr_array) -> np.ndarray:
    weights = reciprocal_on_host(matrix.diagonal())
    v, largest = np.random.default_rng(0).normal(size=len(weights)), 1.0
    for _ in range(15):
        v = weights * (matrix @ (v / largest))
        largest = np.linalg.norm(v) or 1.0
    return weights / (1.15 * largest)


def _pseudo_inverse(matrix: sparse.csr_array, dtype: np.dtype) -> np.ndarray:
    scales = np.sqrt(reciprocal_on_host(abs(matrix.diagonal())))
    scaled = scales[:, None] * matrix.toarray() * scales
    if not np.isfinite(scaled).all():
        return np.full(scaled.shape, np.nan, dtype)
    inverse = linalg.pinv(scaled, rtol=np.finfo(dtype).eps ** 0.75)
    return (scales[:, None] * inverse * scales).astype(dtype)


class _Step(NamedTuple):
    prolongation: Any  # sparse
    aggregated: bool  # if so, the prolongation is still to be smoothed
    widths: tuple[int, int]  # of the matrix and the prolongation


@dataclasses.dataclass(frozen=True, eq=False)
class Hierarchy:
    """Hashed by identity."""

    unknowns: np.ndarray = dataclasses.field(repr=False)
    steps: list[_Step] = dataclasses.field(repr=False)
    coarsest: int

    def shapes(self, dtype: np.dtype) -> tuple[list[AssembledLevel], Any]:
        struct = jax.ShapeDtypeStruct
        rows = lambda *shape: Rows(struct(shape, np.int32), struct(shape, dtype))
        sizes = [(step.prolongation.shape[0], *step.widths) for step in self.steps]
        levels = [AssembledLevel(rows(n, a), struct((n,), dtype), rows(n, p)) for n, a, p in sizes]
        return levels, struct((self.coarsest,) * 2, dtype)

    @np.errstate(all="ignore")
    def build(self, blocks: Any, free: Any) -> tuple[list[AssembledLevel], np.ndarray]:
        """The Galerkin levels, and the inverse of the last. `free` is 0 at prescribed unknowns."""
        blocks, free, levels = np.asarray(blocks), np.asarray(free, float), []
        keep = sparse.diags_array(free, format="csr")
        matrix = keep @ assemble_on_host(blocks, self.unknowns) @ keep
        for prolongation, aggregated, widths in self.steps:
            weights = _jacobi_weights(matrix)
            if aggregated:
                prolongation = sparse.diags_array(free) @ prolongation
                prolongation -= sparse.diags_array(1.5 * weights) @ (matrix @ prolongation)
            else:
                prolongation = prolongation @ sparse.diags_array(
                    1.0 * (prolongation.T @ (1 - free) == 0)
                )
            prolongation = sparse.csr_array(prolongation)
            rows = [
                padded(*pair, blocks.dtype)
                for pair in zip((matrix, prolongation), widths, strict=True)
            ]
            levels.append(AssembledLevel(rows[0], weights.astype(blocks.dtype), rows[1]))
            matrix = sparse.csr_array(prolongation.T) @ (matrix @ prolongation)
            free = 1.0 * (matrix.diagonal() != 0)
        return levels, _pseudo_inverse(matrix, blocks.dtype)


def hierarchy(space: Space) -> Hierarchy:
    """For a space of degree 1."""
    components = math.prod(space.value_shape)
    graphs, descents = descend(space, _LARGEST_DENSE // components)
    steps = []
    for graph, (prolongation, aggregated, reach) in zip(graphs, descents, strict=False):
        widths = width(graph) * components, width(reach) * (components if aggregated else 1)
        by_component = sparse.kron(prolongation, sparse.eye_array(components), "csr")
        steps.append(_Step(sparse.csr_array(by_component), aggregated, widths))
    return Hierarchy(element_unknowns((space,)), steps, graphs[-1].shape[0] * components)

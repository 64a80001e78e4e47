"""Factorise a sum of element matrices on the host: each cell's interior densely, then the rest."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import numpy as np
import scipy

from .._operators.elements import assemble_on_host

_WITHOUT_PIVOTING: Any = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}


class Pattern:
    """Where the rows of element matrices lie in a vector. Hashed by identity."""

    def __init__(self, unknowns: np.ndarray, size: int):
        self.unknowns, self.size = unknowns, size

    def add(self, by_cell: np.ndarray) -> np.ndarray:
        return np.bincount(self.unknowns.ravel(), by_cell.ravel(), self.size)

    @functools.cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.unknowns.ravel(), minlength=self.size)

    @functools.cached_property
    def order(self) -> np.ndarray:
        """Minimum degree, among the groups of unknowns that share the same cells."""
        cells = np.repeat(np.arange(len(self.unknowns)), self.unknowns.shape[1])
        entries = np.ones(len(cells)), (self.unknowns.ravel(), cells)
        incidence = scipy.sparse.csr_array(entries, (self.size, len(self.unknowns)))
        marks = incidence @ np.random.default_rng(0).random(len(self.unknowns))
        _, first, group = np.unique(marks, return_index=True, return_inverse=True)
        graph = incidence[first] @ incidence[first].T + scipy.sparse.eye_array(len(first))
        factors = scipy.sparse.linalg.splu(
            scipy.sparse.csc_array(graph), "MMD_AT_PLUS_A", **_WITHOUT_PIVOTING
        )
        return np.argsort(factors.perm_c[group], kind="stable")


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


def _pivots(pattern: Pattern, blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pivot's rough size, and a shift that keeps a constraint's and the last from zero."""
    diagonal = pattern.add(blocks.diagonal(0, 1, 2))
    inverses = np.where(diagonal != 0, 1 / diagonal, 0)[pattern.unknowns]
    schur = pattern.add(np.einsum("cij,cji,cj->ci", blocks, blocks, inverses))
    sizes = abs(np.where(diagonal != 0, diagonal, schur))
    return np.where(sizes > 0, sizes, 1), np.where(diagonal != 0, 1e-13 * diagonal, -1e-8 * schur)


class Factors:
    """Of the matrix on the free unknowns. `fixed` projects onto the others, which stay zero."""

    def __init__(
        self, pattern: Pattern, blocks: np.ndarray, fixed: scipy.sparse.csr_array, pivot: bool
    ):
        sizes, shift = _pivots(pattern, blocks)
        # Pivoting must be free to look beyond a cell.
        private = (pattern.counts == 1) & (fixed.diagonal() == 0) & (not pivot)
        inside = private[pattern.unknowns].all(0)
        self.inner, outer = pattern.unknowns[:, inside], pattern.unknowns[:, ~inside]
        self.kept = pattern.order[~np.isin(pattern.order, self.inner)]
        rank = np.zeros(pattern.size, int)
        rank[self.kept] = np.arange(len(self.kept))
        self.outer, self.shift = Pattern(rank[outer], len(self.kept)), shift

        part = lambda rows, columns: blocks[:, *np.ix_(rows, columns)]
        scales = sizes[self.inner][:, None] ** -0.5
        scales = scales * scales.mT
        own = part(inside, inside) + shift[self.inner][:, None] * np.eye(inside.sum())
        self.inverse = scales * np.linalg.inv(scales * own)
        self.inward, self.outward = part(inside, ~inside), part(~inside, inside)
        schur = part(~inside, ~inside) - self.outward @ (self.inverse @ self.inward)

        # Transposed, since SuperLU takes columns.
        matrix = assemble_on_host(schur.mT, self.outer.unknowns, self.outer.size)
        fixed = fixed[self.kept][:, self.kept]
        self.free = scipy.sparse.eye_array(len(self.kept), format="csr") - fixed
        matrix += scipy.sparse.diags_array(shift[self.kept])
        matrix = self.free @ matrix @ self.free + np.median(sizes) * fixed
        options = {} if pivot else {"permc_spec": "NATURAL", **_WITHOUT_PIVOTING}
        self.lu = scipy.sparse.linalg.splu(matrix.T, **options)

    def solve(self, b: np.ndarray, transpose: bool = False) -> np.ndarray:
        inverse, inward, outward = self.inverse, self.inward, self.outward
        if transpose:
            inverse, inward, outward = inverse.mT, outward.mT, inward.mT
        load = b[self.kept] - self.outer.add(_times(outward, _times(inverse, b[self.inner])))
        x = np.empty_like(b)
        x[self.kept] = kept = self.lu.solve(self.free @ load, "T" if transpose else "N")
        x[self.inner] = _times(inverse, b[self.inner] - _times(inward, kept[self.outer.unknowns]))
        return x


def factorise(
    pattern: Pattern, blocks: np.ndarray, fixed: scipy.sparse.csr_array
) -> Factors | None:
    """None if there are no factors. Raising would abort the whole program."""
    if not np.isfinite(blocks).all():
        return None
    release = lambda x: x - fixed @ x
    singular = contextlib.suppress(RuntimeError, np.linalg.LinAlgError)
    with singular:
        factors = Factors(pattern, blocks, fixed, pivot=False)
        product = lambda x: pattern.add(_times(blocks, x[pattern.unknowns]))
        act = lambda x: release(product(x) + factors.shift * x)
        probe = act(release(np.random.default_rng(0).random(pattern.size)))
        if abs(act(factors.solve(probe)) - probe).max() <= 1e-4 * abs(probe).max():
            return factors
    with singular:  # pivoting fills many times more, so it is only for matrices that need it
        return Factors(pattern, blocks, fixed, pivot=True)
    return None

"""A sparse LU factorisation on the host, as a preconditioner."""

import dataclasses
import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy import sparse
from scipy.sparse.linalg import splu

from .._devices import Devices
from .._operators.elements import assemble_on_host, element_matrices, flat_unknowns
from .._operators.weak_form import Fields, WeakForm
from .._space.space import Space
from .constraints import Constraints
from .system import Preconditioner

_WITHOUT_PIVOTING: Any = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}

# The last inputs and their factors. Callbacks stay pure, and memory stays flat.
_latest: list[Any] = [(None, (), None)]
# SuperLU leaks factors that are freed by another thread than the one that made them.
_worker = ThreadPoolExecutor(1, "jaxfem-lu")


@dataclasses.dataclass(frozen=True, eq=False)
class _Pattern:
    """Hashed by identity."""

    unknowns: np.ndarray = dataclasses.field(repr=False)
    size: int
    devices: Devices

    @functools.cached_property
    def order(self) -> np.ndarray:
        """Minimum degree, among the groups of unknowns that share the same cells."""
        cells = np.repeat(np.arange(len(self.unknowns)), self.unknowns.shape[1])
        entries = np.ones(len(cells)), (self.unknowns.ravel(), cells)
        incidence = sparse.csr_array(entries, (self.size, len(self.unknowns)))
        marks = incidence @ np.random.default_rng(0).random(len(self.unknowns))
        _, first, group = np.unique(marks, return_index=True, return_inverse=True)
        graph = incidence[first] @ incidence[first].T + sparse.eye_array(len(first))
        rank = splu(sparse.csc_array(graph), "MMD_AT_PLUS_A", **_WITHOUT_PIVOTING).perm_c
        return np.argsort(rank[group], kind="stable")


def _regularised(matrix: sparse.csr_array) -> sparse.csr_array:
    """Shift the diagonal a little, so that neither a constraint's pivot nor the last is zero."""
    diagonal = matrix.diagonal()
    schur = matrix.multiply(matrix.T) @ np.where(diagonal != 0, 1 / diagonal, 0)
    shift = np.where(diagonal != 0, 1e-13 * diagonal, np.where(schur != 0, -1e-8 * schur, 0))
    return sparse.csr_array(matrix + sparse.diags_array(shift))


def _factorise(pattern: _Pattern, blocks: Any, rows: Any, columns: Any, weights: Any) -> Any:
    """The factors, or None if there are none. Raising would abort the whole program."""
    if not np.isfinite(blocks).all():
        return None
    matrix: Any = assemble_on_host(blocks, pattern.unknowns, pattern.size)
    fixed = sparse.csr_array((weights.astype(float), (rows, columns)), matrix.shape)
    free = sparse.eye_array(matrix.shape[0]) - fixed
    size = np.median(abs(matrix).max(1).toarray()) or 1
    matrix = _regularised(free @ matrix @ free + size * fixed)
    matrix = sparse.csc_array(matrix[pattern.order][:, pattern.order])
    probe = matrix @ np.random.default_rng(0).random(matrix.shape[0])
    # Pivoting fills many times more, so it is only for matrices that need it.
    for options in ({"permc_spec": "NATURAL", **_WITHOUT_PIVOTING}, {}):
        try:
            factors = splu(matrix, **options)
        except RuntimeError:  # exactly singular
            continue
        if (
            not options
            or abs(matrix @ factors.solve(probe) - probe).max() < 1e-4 * abs(probe).max()
        ):
            return factors
    return None


def _solve_on_host(pattern: _Pattern, transpose: str, b: Any, *inputs: Any) -> np.ndarray:
    known, before, factors = _latest[0]
    with np.errstate(all="ignore"):
        if known is not pattern or not all(map(np.array_equal, before, inputs)):
            _latest[0] = (None, (), factors := None)  # free the old factors first
            factors = _factorise(pattern, *inputs)
            _latest[0] = pattern, [array.copy() for array in inputs], factors
        x = np.full_like(b, np.nan)
        if factors is not None:
            x[pattern.order] = factors.solve(b[pattern.order].astype(float), transpose)
    return x


def _callback(pattern: _Pattern, transpose: str, inputs: Any, b: Array) -> Array:
    def host(*arrays: Array) -> np.ndarray:
        return _worker.submit(_solve_on_host, pattern, transpose, *map(np.asarray, arrays)).result()

    def on_first_device(b: Array, inputs: Any) -> Array:
        x = jax.lax.cond(devices.part() == 0, call, lambda b, _: jnp.zeros_like(b), b, inputs)
        return devices.total(x)

    devices, result = pattern.devices, jax.ShapeDtypeStruct(b.shape, b.dtype)
    call = lambda b, inputs: jax.pure_callback(host, result, b, *inputs)
    return devices.map(on_first_device if devices else call, b, inputs, axes=None, out_axes=None)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _solve(pattern: _Pattern, inputs: Any, b: Array) -> Array:
    return _callback(pattern, "N", inputs, b)


_solve.defvjp(
    lambda pattern, inputs, b: (_solve(pattern, inputs, b), inputs),
    lambda pattern, inputs, cotangent: (None, _callback(pattern, "T", inputs, cotangent)),
)


class Direct(Preconditioner):
    pattern: _Pattern = eqx.field(static=True)

    def __init__(self, spaces: tuple[Space, ...]):
        devices = spaces[0].devices
        key = "direct", devices, *((s.degree, s.components, s.discontinuous) for s in spaces)
        forest, size = spaces[0].mesh.topology.forest, sum(space.size for space in spaces)
        self.pattern = forest.cached(key, lambda: _Pattern(flat_unknowns(spaces), size, devices))

    def prepare(self, form: WeakForm, fields: Fields, constraints: Constraints) -> Array:
        return element_matrices(form, fields)

    def apply(
        self, prepared: Array, jacobian: WeakForm, constraints: Constraints, b: Array
    ) -> Array:
        fixed = constraints.fixed
        inputs = prepared, fixed.rows.indices(), fixed.columns.indices(), fixed.weights
        return _solve(self.pattern, inputs, b)

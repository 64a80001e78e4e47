"""A sparse LU factorisation on the host, as a preconditioner."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import lax
from jaxtyping import Array

from .._devices import Devices
from .._operators.elements import element_matrices, flat_unknowns
from .._operators.weak_form import Fields, WeakForm
from .._space.space import Space
from .constraints import Constraints
from .sparse_lu import Pattern, factorise
from .system import Preconditioner

# The last matrix's key and its factors, so that memory stays flat.
_latest: list[Any] = [(None, None)]
# SuperLU leaks factors that are freed by another thread than the one that made them.
_worker = ThreadPoolExecutor(1, "jaxfem-lu")


def _checksum(array: Array) -> Array:
    bits = lax.bitcast_convert_type(array, jnp.uint32).ravel()
    mixed = bits * (2 * jnp.arange(len(bits), dtype=jnp.uint32) + 1)
    return ((mixed ^ (mixed >> 15)) * np.uint32(0x9E3779B1)).sum(dtype=jnp.uint32)


def _solve_on_host(
    pattern: Pattern, transpose: bool, b: Any, label: Any, blocks: Any
) -> tuple[np.ndarray, np.bool_]:
    """The solution, and whether there was a matrix: that in `blocks`, or else the latest."""
    key = pattern, *(array.tobytes() for array in label)
    with np.errstate(all="ignore"):
        if blocks is not None:
            _, rows, columns, weights = label
            entries = weights.astype(float), (rows, columns)
            fixed = scipy.sparse.csr_array(entries, (pattern.size,) * 2)
            _latest[0] = None, None  # free the old factors first
            _latest[0] = key, factorise(pattern, blocks.astype(float, copy=False), fixed)
        known, factors = _latest[0]
        if known != key or factors is None:
            return np.full_like(b, np.nan), np.bool_(known == key)
        return factors.solve(b.astype(float), transpose).astype(b.dtype), np.True_


def _callback(direct: "Direct", transpose: bool, inputs: Any, b: Array) -> Array:
    def host(*arrays: Any) -> Any:
        arrays = jax.tree.map(np.asarray, arrays)
        return _worker.submit(_solve_on_host, direct.pattern, transpose, *arrays).result()

    def call(b: Array, inputs: Any) -> Array:
        """Sending the matrix takes as long as a solve, so first try without."""
        shapes = jax.eval_shape(lambda: (b, jnp.bool(True)))
        x, found = jax.pure_callback(host, shapes, b, inputs[0], None)
        return lax.cond(found, lambda: x, lambda: jax.pure_callback(host, shapes, b, *inputs)[0])

    def on_first_device(b: Array, inputs: Any) -> Array:
        x = lax.cond(devices.part() == 0, call, lambda b, _: jnp.zeros_like(b), b, inputs)
        return devices.total(x)

    devices = direct.devices
    return devices.map(on_first_device if devices else call, b, inputs, axes=None, out_axes=None)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _solve(direct: "Direct", inputs: Any, b: Array) -> Array:
    return _callback(direct, False, inputs, b)


_solve.defvjp(
    lambda direct, inputs, b: (_solve(direct, inputs, b), inputs),
    lambda direct, inputs, cotangent: (None, _callback(direct, True, inputs, cotangent)),
)


class Direct(Preconditioner):
    pattern: Pattern = eqx.field(static=True)
    devices: Devices = eqx.field(static=True)

    def __init__(self, spaces: tuple[Space, ...]):
        self.devices = spaces[0]._devices
        key = "direct", self.devices, *((s.degree, s.components, s.discontinuous) for s in spaces)
        forest, size = spaces[0].mesh._topology.forest, sum(space.size for space in spaces)
        self.pattern = forest.cached(key, lambda: Pattern(flat_unknowns(spaces), size))

    def prepare(self, form: WeakForm, fields: Fields, constraints: Constraints) -> Any:
        blocks = element_matrices(form, fields)
        return blocks, _checksum(blocks)

    def apply(self, prepared: Any, jacobian: WeakForm, constraints: Constraints, b: Array) -> Array:
        (blocks, checksum), fixed = prepared, constraints.fixed
        label = checksum, fixed.rows.indices(), fixed.columns.indices(), fixed.weights
        return _solve(self, (label, blocks), b)

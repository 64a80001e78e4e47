"""A sparse LU factorisation on the host, as a preconditioner."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy import sparse

from .._devices import Devices
from .._operators.elements import element_matrices, flat_unknowns
from .._operators.weak_form import Fields, WeakForm
from .._space.space import Space
from .constraints import Constraints
from .sparse_lu import Pattern, factorise
from .system import Preconditioner

# The last inputs and their factors. Callbacks stay pure, and memory stays flat.
_latest: list[Any] = [(None, (), None)]
# SuperLU leaks factors that are freed by another thread than the one that made them.
_worker = ThreadPoolExecutor(1, "jaxfem-lu")


def _solve_on_host(pattern: Pattern, transpose: bool, b: Any, *inputs: Any) -> np.ndarray:
    known, before, factors = _latest[0]
    with np.errstate(all="ignore"):
        if known is not pattern or not all(map(np.array_equal, before, inputs)):
            _latest[0] = (None, (), factors := None)  # free the old factors first
            blocks, rows, columns, weights = inputs
            fixed = sparse.csr_array((weights.astype(float), (rows, columns)), (pattern.size,) * 2)
            factors = factorise(pattern, blocks.astype(float, copy=False), fixed)
            _latest[0] = pattern, [array.copy() for array in inputs], factors
        if factors is None:
            return np.full_like(b, np.nan)
        return factors.solve(b.astype(float), transpose).astype(b.dtype)


def _callback(direct: "Direct", transpose: bool, inputs: Any, b: Array) -> Array:
    def host(*arrays: Array) -> np.ndarray:
        return _worker.submit(_solve_on_host, pattern, transpose, *map(np.asarray, arrays)).result()

    def on_first_device(b: Array, inputs: Any) -> Array:
        x = jax.lax.cond(devices.part() == 0, call, lambda b, _: jnp.zeros_like(b), b, inputs)
        return devices.total(x)

    pattern, devices = direct.pattern, direct.devices
    result = jax.ShapeDtypeStruct(b.shape, b.dtype)
    call = lambda b, inputs: jax.pure_callback(host, result, b, *inputs)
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
        self.devices = devices = spaces[0].devices
        key = "direct", devices, *((s.degree, s.components, s.discontinuous) for s in spaces)
        forest, size = spaces[0].mesh.topology.forest, sum(space.size for space in spaces)
        self.pattern = forest.cached(key, lambda: Pattern(flat_unknowns(spaces), size))

    def prepare(self, form: WeakForm, fields: Fields, constraints: Constraints) -> Array:
        return element_matrices(form, fields)

    def apply(
        self, prepared: Array, jacobian: WeakForm, constraints: Constraints, b: Array
    ) -> Array:
        fixed = constraints.fixed
        inputs = prepared, fixed.rows.indices(), fixed.columns.indices(), fixed.weights
        return _solve(self, inputs, b)

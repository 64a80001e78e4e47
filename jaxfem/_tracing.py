"""Helpers that let users' values and functions pass through JAX's transformations."""

import contextlib
import reprlib
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr
from jaxtyping import Array, PyTree

from ._programs import SharedProgram, shared_program

_CHECK_INDICES = "jax_check_static_indices"
# A kernel folds arrays of up to so many entries into its code, such as an identity or indices.
KERNEL_CONSTANT_SIZE = 1000
_ADVICE = (
    "jaxfem traces your functions. In them use jax.numpy in place of numpy and math, and "
    "jnp.where in place of `if`."
)


def is_concrete(tree: PyTree) -> bool:
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_known_zero(value: Any) -> bool:
    """Return whether a coefficient is an array of zeros that is not traced."""
    return isinstance(value, Array) and is_concrete(value) and not np.asarray(value).any()


def unfolded(indices: Any, array: Any) -> Any:
    """Hide indices into `array` from XLA, which folds gathers and scatters very slowly."""
    return indices if is_concrete(array) else jax.lax.optimization_barrier(indices)


def _float_if_integer(leaf: Any) -> Any:
    """Convert integers on the host, since in JAX's default int32 a modulus in Pa would overflow."""
    if isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "iu":
        return leaf.astype(float)
    return float(leaf) if isinstance(leaf, int) else leaf


def float_array(value: Any, expected: str = "Expected a number or an array of numbers") -> Array:
    """Convert to a strongly typed float array, so that 1 and 1.5 share a compiled program."""
    with jax.ensure_compile_time_eval():
        try:
            array = jnp.asarray(jax.tree.map(_float_if_integer, value))
        except (TypeError, ValueError):
            raise TypeError(f"{expected}, not {reprlib.repr(value)}.") from None
        return real(array).astype(array.dtype if eqx.is_inexact_array(array) else float)


def real(array: Array) -> Array:
    """Refuse a complex array, whose imaginary part a cast would drop silently."""
    if jnp.iscomplexobj(array):
        raise TypeError("Complex numbers are not supported. Use two real components.")
    return array


class HashedByIdentity(eqx.Module):
    """Arrays have no hash, so without this `jax.jit` would refuse a module and its methods."""

    def __hash__(self) -> int:
        return id(self)


def _is_python_float(leaf: Any) -> bool:
    # `jax.grad` wraps one in a weakly typed tracer, from which `stop_gradient` frees it again.
    if isinstance(leaf, jax.core.Tracer):
        return jnp.issubdtype(leaf.dtype, jnp.floating) and jax.typeof(leaf).weak_type
    return isinstance(leaf, float) and not eqx.is_array(leaf)


def floats_as_arrays(tree: PyTree) -> PyTree:
    """Convert Python floats, which `eqx.filter_jit` would compile again for with each value."""
    return jax.tree.map(lambda leaf: float_array(leaf) if _is_python_float(leaf) else leaf, tree)


def in_precision(tree: PyTree, dtype: Any) -> Any:
    """Cast each float array in `tree`, and keep all else."""
    return jax.tree.map(lambda x: x.astype(dtype) if eqx.is_inexact_array(x) else x, tree)


def map_instances(tree: PyTree, kind: type, replace: Callable[[Any], Any]) -> Any:
    """Replace each outermost node of this kind in `tree`, and keep all else."""
    is_kind = lambda node: isinstance(node, kind)
    return jax.tree.map(
        lambda node: replace(node) if is_kind(node) else node, tree, is_leaf=is_kind
    )


def on_device(array: np.ndarray) -> Array:
    """Copy host data to an array that stays concrete under `jit`; integers become int32."""
    with jax.ensure_compile_time_eval():
        return jnp.asarray(array, np.int32 if array.dtype.kind == "i" else None)


class Function(eqx.Module):
    """A function or callable module whose arrays are leaves and whose code is static.

    JAX's caches know code by its identity, so a user's must enter `jit` as a `Snapshot`.
    """

    arrays: list[Array | None]
    others: tuple[Any, ...] = eqx.field(static=True)
    structure: Any = eqx.field(static=True)

    def __init__(self, function: Callable[..., Any]):
        leaves, self.structure = jax.tree.flatten(floats_as_arrays(function))
        self.arrays, others = eqx.partition(leaves, eqx.is_array)
        self.others = tuple(others)

    def unwrap(self) -> Any:
        pairs = zip(self.arrays, self.others, strict=True)
        return jax.tree.unflatten(self.structure, [b if a is None else a for a, b in pairs])

    def __call__(self, *arguments: Any) -> Any:
        with tracing_advice():
            return self.unwrap()(*arguments)


class Snapshot(eqx.Module):
    """What a function computes at this moment, for arguments like the examples.

    Its own arrays, and those that it reads from outside, are leaves. Equal programs are one static
    object, so they are compiled once.
    """

    arrays: list[Any]
    program: SharedProgram = eqx.field(static=True)

    def __init__(self, function: Callable[..., Any], *examples: PyTree, constant_size: int = 0):
        """Arrays from outside with up to `constant_size` entries become part of the program."""
        own, code = eqx.partition(floats_as_arrays(function), eqx.is_array)
        results = []

        def flat(own: PyTree, *arguments: PyTree) -> list[Array]:
            leaves, structure = jax.tree.flatten(eqx.combine(own, code)(*arguments))
            arrays, others = eqx.partition(leaves, eqx.is_array)
            results.extend([structure, others])
            return jax.tree.leaves(arrays)

        with tracing_advice():
            closed = jax.make_jaxpr(flat)(own, *examples)
        # Copies, since the user may overwrite a NumPy array.
        read = [x if isinstance(x, jax.Array) else np.array(x) for x in closed.consts]
        read = floats_as_arrays(read)
        is_constant = lambda x: x.size <= constant_size and _is_readable(x)
        constants = {i: np.asarray(x) for i, x in enumerate(read) if is_constant(x)}
        self.arrays = [x for i, x in enumerate(read) if i not in constants] + jax.tree.leaves(own)
        self.program = shared_program(closed.jaxpr, constants, results)

    def __call__(self, *arguments: PyTree) -> Any:
        structure, others = self.program.results
        arrays = iter(self.program(*self.arrays, *jax.tree.leaves(arguments)))
        return structure.unflatten([next(arrays) if x is None else x for x in others])


def _is_readable(array: Any) -> bool:
    is_here = is_concrete(array) and getattr(array, "is_fully_addressable", True)
    return is_here and not jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def position_snapshots(tree: PyTree, dim: int, dtype: Any) -> Any:
    """Replace each `Function` in `tree`, which takes a position, by what it computes now."""

    def snapshot(function: Function) -> Function:
        with checked_indices(dim):
            return Function(Snapshot(function, jax.ShapeDtypeStruct((dim,), dtype)))

    return map_instances(tree, Function, snapshot)


Coefficient = Array | Function


def as_coefficient(value: Any) -> Coefficient:
    """Store a number, an array, a function of position or a callable module."""
    if isinstance(value, Function):
        return value
    expected = "Expected a number, an array or a function of position"
    return Function(value) if callable(value) else float_array(value, expected)


def vector_coefficient(value: Any, name: str) -> Coefficient:
    """Store a coefficient that must be a vector, for which no number but 0 may stand."""
    value = as_coefficient(value)
    is_number = isinstance(value, Array) and not value.shape
    if is_number and not is_known_zero(value):
        raise ValueError(
            f"{name} must be a vector, a function that returns one, or 0, not a number."
        )
    return value


@contextlib.contextmanager
def tracing_advice() -> Iterator[None]:
    """Add advice to JAX's errors of tracing, whose own messages point into this package."""
    try:
        yield
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        if _ADVICE not in getattr(error, "__notes__", ()):
            error.add_note(_ADVICE)
        raise


@contextlib.contextmanager
def checked_indices(dim: int) -> Iterator[None]:
    """Raise for an index out of bounds. JAX would clamp it, and take x[1] for x[2] in 2D."""
    before = jax.config.values[_CHECK_INDICES]
    jax.config.update(_CHECK_INDICES, True)
    try:
        yield
    except IndexError as error:
        cause, known = str(error).partition(" (")[0], ", ".join(f"x[{i}]" for i in range(dim))
        if not cause.endswith(f"with size {dim}"):
            raise
        raise IndexError(f"{cause}. In {dim}D a position has only {known}.") from error
    finally:
        jax.config.update(_CHECK_INDICES, before)


def value_at(coefficient: Coefficient, x: Array) -> Array:
    value = coefficient
    if isinstance(coefficient, Function):
        with checked_indices(len(x)):
            value = coefficient(x)
    return real(jnp.asarray(value)).astype(x.dtype)


def values_at(coefficient: Coefficient, x: Array, shape: tuple[int, ...], name: str) -> Array:
    """Evaluate a coefficient of this shape at each point of `x`. A constant number fills it."""

    def at(x: Array) -> Array:
        value = value_at(coefficient, x)
        if value.shape != shape and (value.shape or isinstance(coefficient, Function)):
            raise ValueError(f"{name} must give a value of shape {shape}, not {value.shape}.")
        return jnp.broadcast_to(value, shape)

    return jax.vmap(at)(x.reshape(-1, x.shape[-1])).reshape(x.shape[:-1] + shape)


class Hoisted(eqx.Module):
    """A traced function with everything that it closed over, globals too, lifted into leaves."""

    consts: list[Array]
    jaxpr: Jaxpr = eqx.field(static=True)
    structure: Any = eqx.field(static=True)

    def __init__(self, function: Callable[..., Any], *examples: PyTree):
        with tracing_advice():
            closed, result = jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*examples)
        self.consts, self.jaxpr = list(closed.consts), closed.jaxpr
        self.structure = jax.tree.structure(result)

    def __call__(self, *arguments: PyTree) -> PyTree:
        results = jax.core.eval_jaxpr(self.jaxpr, self.consts, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(self.structure, results)

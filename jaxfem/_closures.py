"""What a Python function reads from outside itself, which JAX's caches do not look at."""

import contextlib
import dis
import functools
import inspect
from collections.abc import Hashable, Iterable, Iterator
from types import CodeType
from typing import Any

import equinox as eqx
import jax
import jax.core
import numpy as np

_LARGEST_ARRAY = 1000  # entries


def outer_values(functions: Iterable[Any]) -> tuple[Hashable, ...]:
    """The numbers and small arrays that functions read now, through other functions too."""
    return tuple(_readings(functions, set()))


def _readings(values: Iterable[Any], seen: set[Any]) -> Iterator[Hashable]:
    for value in values:
        if isinstance(value, int | float):
            yield repr(value)
        elif eqx.is_array(value) and _is_small_and_known(value):
            yield np.asarray(value).tobytes()
        elif inspect.isfunction(value) and value not in seen:
            seen.add(value)
            yield hash(value.__code__)  # code itself could not be pickled
            for each in _outside(value):
                if not isinstance(each, list):  # more often a function's log than its data
                    yield from _readings(_leaves(each), seen)


def _leaves(value: Any) -> list[Any]:
    with contextlib.suppress(TypeError, ValueError):  # a dictionary whose keys have no order
        return jax.tree.leaves(value)
    return []


def _is_small_and_known(array: Any) -> bool:
    if isinstance(array, jax.core.Tracer) or not getattr(array, "is_fully_addressable", True):
        return False
    return array.size <= _LARGEST_ARRAY and jax.numpy.issubdtype(array.dtype, np.number)


def _outside(function: Any) -> Iterator[Any]:
    yield from map(function.__globals__.get, _global_names(function.__code__))
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not assigned yet
            yield cell.cell_contents


@functools.lru_cache(1024)
def _global_names(code: CodeType) -> list[str]:
    own = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    nested = (each for each in code.co_consts if isinstance(each, CodeType))
    return own + [name for each in nested for name in _global_names(each)]

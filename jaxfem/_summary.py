"""Objects print as short summaries, in `repr`, `print` and notebooks."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np

from ._tracing import Function

_WIDTH, _INDENT = 96, "  "
_MOST_ITEMS, _MOST_NUMBERS = 12, 4

Facts = dict[str, Any]


class Summarised(eqx.Module):
    """A subclass prints as its name and facts, each cut to one line unless it is a collection."""

    def _facts(self) -> Facts:
        """Return what to print, the most telling first. Values of None are left out.

        Leaves may be traced, batched or replaced by anything, so pass them on without computing.
        """
        return _public_fields(self)

    def __repr__(self) -> str:
        return summarise(self)


def summarise(value: Any) -> str:
    """Return the text that a value prints as."""
    return _format_block(value, _WIDTH, "")


def readable(array: Any) -> np.ndarray | None:
    """Return an array's numbers, or None if this process cannot read them by itself."""
    if isinstance(array, jax.core.Tracer) or not eqx.is_array(array):
        return None
    if isinstance(array, jax.Array):
        here = array.is_fully_addressable or array.is_fully_replicated
        if not here or array.is_deleted() or jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
            return None
    return np.asarray(jax.device_get(array))


def _public_fields(module: eqx.Module) -> Facts:
    fields = [field for field in dataclasses.fields(module) if field.repr and field.name[0] != "_"]
    # A debugger may ask while a constructor is still setting them.
    return {field.name: getattr(module, field.name, None) for field in fields}


def _container_parts(value: Any) -> tuple[str, list[tuple[str, Any]], str] | None:
    """Return a container's opening, labelled items and closing, or None for a leaf."""
    if isinstance(value, eqx.Module):
        facts = value._facts() if isinstance(value, Summarised) else _public_fields(value)
        opening, closing = f"{type(value).__name__}(", ")"
        items = ((f"{name}=", fact) for name, fact in facts.items() if fact is not None)
    elif isinstance(value, Mapping):
        opening, closing = "{}"
        items = ((f"{key!r}: ", item) for key, item in value.items())
    elif isinstance(value, list | tuple):
        opening, closing = "[]" if isinstance(value, list) else "()"
        items = (("", item) for item in value)
    else:
        return None
    first = list(itertools.islice(items, _MOST_ITEMS))
    return opening, first + [("", ...)] * (next(items, None) is not None), closing


def _format_leaf(value: Any) -> str:
    if eqx.is_array(value) or isinstance(value, jax.ShapeDtypeStruct):
        numbers = readable(value) if value.size <= _MOST_NUMBERS else None
        if numbers is not None:
            return _format_line(numbers.tolist(), math.inf)
        traced = "traced " if isinstance(value, jax.core.Tracer) else ""
        return f"{traced}{value.dtype}[{','.join(map(str, value.shape))}]"
    if isinstance(value, functools.partial):
        return _format_leaf(value.func)
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    if isinstance(value, float):
        return f"{value:.6g}"
    return "..." if value is ... else repr(value)


def _format_line(value: Any, room: float) -> str:
    """Format a value on one line, with as many items as there is room for."""
    value = value.unwrap() if isinstance(value, Function) else value
    if (parts := _container_parts(value)) is None:
        return _format_leaf(value)
    opening, items, closing = parts
    room -= len(opening + closing)
    texts = []
    for count, (label, item) in enumerate(items, 1):
        left = room - len(", ...") * (count < len(items))
        text = label + _format_line(item, left - len(label))
        if len(text) > left:
            texts.append("...")
            break
        texts.append(text)
        room -= len(text + ", ")
    return opening + ", ".join(texts) + closing


def _format_block(value: Any, room: int, indent: str) -> str:
    """Format a value on one line if that fits, and otherwise with a line for each item."""
    whole, parts = _format_line(value, math.inf), _container_parts(value)
    if len(whole) <= room or parts is None:
        return whole
    opening, items, closing = parts
    inner, lines = indent + _INDENT, [opening]
    for label, item in items:
        room = _WIDTH - len(f"{inner}{label},")
        is_collection = isinstance(item, Mapping | list | tuple)
        text = _format_block(item, room, inner) if is_collection else _format_line(item, room)
        lines.append(f"{inner}{label}{text},")
    return "\n".join([*lines, indent + closing])

"""Compile a function in stages, so that its costliest parts are compiled once for all callers.

XLA compiles each program whole. A solver takes seconds, and would take them again for its value,
for its derivatives, and for each further call in one function.
"""

import dataclasses
import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.core
from jax.extend.core import Jaxpr, JaxprEqn, Literal

F = TypeVar("F", bound=Callable[..., Any])

_shared_names: set[str] = set()
_stages_of: weakref.WeakKeyDictionary[Jaxpr, list["_Stage"]] = weakref.WeakKeyDictionary()


def shared_stage(function: F) -> F:
    """Like `equinox.filter_jit`, but the result stays a program of its own within `in_stages`."""
    _shared_names.add(function.__name__)
    return eqx.filter_jit(function)  # pyright: ignore[reportReturnType]


def _is_shared(equation: JaxprEqn) -> bool:
    return equation.primitive.name == "jit" and equation.params["name"] in _shared_names


@dataclasses.dataclass(frozen=True)
class _Stage:
    """Some consecutive equations, as a function of the variables that they read."""

    inputs: Sequence[Any]
    outputs: Sequence[Any]
    run: Callable[..., Sequence[Any]]


def _read(values: dict[Any, Any], variable: Any) -> Any:
    return variable.val if isinstance(variable, Literal) else values[variable]


def _call_each(jaxpr: Jaxpr, *arguments: Any) -> list[Any]:
    """Unlike `eval_jaxpr`, keep the caller's context, by which JAX 0.10 knows compiled programs."""
    values = dict(zip(jaxpr.invars, arguments, strict=True))
    for each in jaxpr.eqns:
        results = each.primitive.bind(*(_read(values, v) for v in each.invars), **each.params)
        values.update(zip(each.outvars, results, strict=True))
    return [_read(values, v) for v in jaxpr.outvars]


def _split(jaxpr: Jaxpr, name: str) -> list[_Stage]:
    def stage(equations: list[JaxprEqn], is_shared: bool) -> _Stage:
        written = dict.fromkeys(v for each in equations for v in each.outvars)
        read = (v for each in equations for v in each.invars if not isinstance(v, Literal))
        inputs = [v for v in dict.fromkeys(read) if v not in written]
        outputs = [v for v in written if v in needed]
        needed.update(inputs)
        part = jaxpr.replace(constvars=[], invars=inputs, outvars=outputs, eqns=equations)
        if is_shared:
            return _Stage(inputs, outputs, functools.partial(_call_each, part))
        run = lambda *values: jax.core.eval_jaxpr(part, [], *values)
        run.__name__ = name
        return _Stage(inputs, outputs, eqx.filter_jit(run))

    needed = {v for v in jaxpr.outvars if not isinstance(v, Literal)}
    groups = [(list(group), flag) for flag, group in itertools.groupby(jaxpr.eqns, _is_shared)]
    return list(itertools.starmap(stage, groups[::-1]))[::-1]


def in_stages(function: F) -> F:
    """Like `jax.jit`, but what lies before, between and after shared stages is compiled apart."""
    jitted = jax.jit(function)

    def staged(*arguments: Any) -> Any:
        traced = jitted.trace(*arguments)
        jaxpr = traced.jaxpr.jaxpr
        if jaxpr not in _stages_of:
            _stages_of[jaxpr] = _split(jaxpr, function.__name__)
        given = *traced.jaxpr.consts, *jax.tree.leaves(arguments)
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))
        for stage in _stages_of[jaxpr]:
            results = stage.run(*map(values.get, stage.inputs))
            values.update(zip(stage.outputs, results, strict=True))
        outputs = (_read(values, v) for v in jaxpr.outvars)
        return jax.tree.structure(traced.out_info).unflatten(outputs)

    return staged  # pyright: ignore[reportReturnType]

"""Traced programs, of which equal ones are one object, so that JAX's caches find them again."""

import dataclasses
import weakref
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SharedProgram:
    """A trace of a user's function. It is hashed by identity, and found by `shared_program`."""

    jaxpr: Jaxpr  # its first inputs are what it closed over
    constants: dict[int, np.ndarray]  # those inputs that are part of the program
    results: Any  # all about them that is no array

    def __call__(self, *inputs: Any) -> list[Any]:
        """Evaluate it for the inputs that are no constants, which may have any precision."""
        given = iter(inputs)
        values = [
            self.constants[i] if i in self.constants else _cast(next(given), variable.aval)
            for i, variable in enumerate(self.jaxpr.invars)
        ]
        return jax.core.eval_jaxpr(self.jaxpr, [], *values)


_CUSTOM_RULES = "custom_jvp_call", "custom_vjp_call"  # which are new objects in every trace
_KNOWN: weakref.WeakSet[SharedProgram] = weakref.WeakSet()


def shared_program(jaxpr: Jaxpr, constants: dict[int, np.ndarray], results: Any) -> SharedProgram:
    """Return an equal program that is still in use, or else a new one."""
    jaxpr = jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])
    for known in list(_KNOWN):
        if _same((known.jaxpr, known.constants, known.results), (jaxpr, constants, results)):
            return known
    _KNOWN.add(new := SharedProgram(jaxpr, constants, results))
    return new


def _cast(value: Any, like: Any) -> Any:
    if isinstance(value, jax.core.Tracer) and jax.typeof(value).sharding.mesh.auto_axes:
        value = jnp.copy(value)  # inside `shard_map`, this gives it the type of a device's own
    return value if value.dtype == like.dtype else jnp.asarray(value, like.dtype)


def _same(a: Any, b: Any, rules: bool = True) -> bool:
    """Compare two traces or their parts. With `rules`, custom derivatives must agree too."""
    if a is b:
        return True
    if type(a) is not type(b) or isinstance(a, jax.core.Tracer):
        return False
    if type(a).__name__ in ("Jaxpr", "ClosedJaxpr"):  # one class in later versions of JAX
        consts, other_consts = (list(getattr(each, "consts", ())) for each in (a, b))
        jaxprs = (getattr(each, "jaxpr", each) for each in (a, b))
        return _same(consts, other_consts) and _same_equations(*jaxprs, rules=rules)
    if isinstance(a, dict):
        return _same(list(a.items()), list(b.items()), rules)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(_same(x, y, rules) for x, y in zip(a, b, strict=True))
    if isinstance(a, float | np.generic) or hasattr(a, "__array__"):
        x, y = np.asarray(a), np.asarray(b)
        return (x.shape, x.dtype, x.tobytes()) == (y.shape, y.dtype, y.tobytes())
    return bool(a == b)


def _same_equations(a: Any, b: Any, rules: bool) -> bool:
    partner = {}

    def define(ours: list[Any], theirs: list[Any]) -> bool:
        partner.update(zip(ours, theirs, strict=False))
        return [each.aval for each in ours] == [each.aval for each in theirs]

    def agree(x: Any, y: Any) -> bool:
        if isinstance(x, Literal):
            return isinstance(y, Literal) and x.aval == y.aval and _same(x.val, y.val)
        return partner[x] is y

    def use(ours: list[Any], theirs: list[Any]) -> bool:
        return len(ours) == len(theirs) and all(map(agree, ours, theirs))

    def alike(x: JaxprEqn, y: JaxprEqn) -> bool:
        if x.primitive is not y.primitive or not use(x.invars, y.invars):
            return False
        ours, theirs = x.params, y.params
        if x.primitive.name in _CUSTOM_RULES:
            ours, theirs = (
                (each.params["call_jaxpr"], rules and _derivative(whole, each))
                for whole, each in ((a, x), (b, y))
            )
            return _same(ours, theirs, rules=False) and define(x.outvars, y.outvars)
        return _same(ours, theirs, rules) and define(x.outvars, y.outvars)

    return (
        len(a.eqns) == len(b.eqns)
        and define([*a.constvars, *a.invars], [*b.constvars, *b.invars])
        and all(map(alike, a.eqns, b.eqns))
        and use(a.outvars, b.outvars)
    )


def _derivative(jaxpr: Jaxpr, equation: JaxprEqn) -> Any:
    """Trace what the custom derivative of one equation computes."""
    closed_over = equation.invars[: equation.params["num_consts"]]
    inputs = list(dict.fromkeys(v for v in equation.invars if not isinstance(v, Literal)))
    alone = jaxpr.replace(constvars=[], invars=inputs, outvars=equation.outvars, eqns=[equation])
    avals: list[Any] = [v.aval for v in inputs]
    moving = [
        i
        for i, aval in enumerate(avals)
        if jnp.issubdtype(aval.dtype, jnp.inexact) and inputs[i] not in closed_over
    ]

    def along_itself(*values: Any) -> Any:
        def at(moved: dict[int, Any]) -> Any:
            return jax.core.eval_jaxpr(alone, [], *(dict(enumerate(values)) | moved).values())

        point = {i: values[i] for i in moving}
        if equation.primitive.name == "custom_vjp_call":
            results, pull_back = jax.vjp(at, point)
            return pull_back(results)
        return jax.jvp(at, (point,), (point,))

    return jax.make_jaxpr(along_itself)(*avals)

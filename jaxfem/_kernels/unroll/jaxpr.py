"""Walk a jaxpr, applying the rule of each primitive."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from ..dispatch import Unsupported
from ..program import Program
from .arrays import REDUCTIONS, StepArrays, map_entries
from .indexing import INDEXING, index
from .linalg import LINALG
from .moves import MOVES

_CALLS = {"checkpoint", "closed_call", "custom_jvp_call", "custom_vjp_call", "jit", "remat2"}


def _evaluate(arrays: StepArrays, closed: Any, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
    jaxpr, consts = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    if jaxpr.effects:
        raise Unsupported("the point function has side effects")
    variables = [*jaxpr.constvars, *jaxpr.invars, *(v for e in jaxpr.eqns for v in e.outvars)]
    if not all(jnp.isdtype(v.aval.dtype, ("bool", "integral", "real floating")) for v in variables):
        raise Unsupported("the point function uses complex numbers or random keys")
    values = dict(zip(variables, [*map(arrays.constants, consts), *arguments], strict=False))
    read = lambda v: arrays.constants(v.val) if isinstance(v, Literal) else values[v]
    for equation in jaxpr.eqns:
        results = _apply(arrays, equation, [read(variable) for variable in equation.invars])
        results = results if equation.primitive.multiple_results else [results]
        values.update(zip(equation.outvars, map(np.asarray, results), strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def _apply(arrays: StepArrays, equation: JaxprEqn, xs: list[np.ndarray]) -> Any:
    name, params = equation.primitive.name, equation.params
    if name in _CALLS:
        return _evaluate(arrays, params.get("jaxpr") or params["call_jaxpr"], xs)
    if name in MOVES:
        return MOVES[name](*xs, **params)
    if name in LINALG:
        return LINALG[name](arrays, *xs, **params)
    if name in INDEXING:
        return index(arrays, equation, xs)
    if name.removeprefix("reduce_") in REDUCTIONS and "axes" in params:
        return arrays.reduce(name.removeprefix("reduce_"), xs[0], params["axes"])
    if name == "custom_linear_solve":
        counts = params["const_lengths"]
        consts = xs[counts.matvec + counts.vecmat :][: counts.solve]
        return _evaluate(arrays, params["jaxprs"].solve, consts + xs[sum(counts) :])
    if name == "cond":
        if params.get("branches_platforms"):
            return _evaluate(arrays, params["branches"][-1], xs[1:])
        branches = [_evaluate(arrays, branch, xs[1:]) for branch in params["branches"]]
        return [arrays.choose(xs[0], cases) for cases in zip(*branches, strict=True)]
    if name == "dot_general":
        return arrays.dot(xs[0], xs[1], params["dimension_numbers"])
    if name == "iota":
        return arrays.constants(np.indices(params["shape"])[params["dimension"]])
    result: Any = equation.outvars[0].aval
    if name in ("empty", "empty2", "platform_index"):
        return arrays.constants(np.zeros(result.shape))
    return arrays.entrywise(name, xs, np.dtype(result.dtype).kind, params)


def unroll(closed: Any) -> Program:
    """Return the `Program` of a closed jaxpr, or raise `Unsupported` if it cannot be unrolled."""
    arrays, avals = StepArrays(), closed.in_avals
    arguments = [
        map_entries(
            functools.partial(arrays.program.input, i), np.arange(aval.size).reshape(aval.shape)
        )
        for i, aval in enumerate(avals)
    ]
    arrays.program.results = _evaluate(arrays, closed, arguments)
    return arrays.program

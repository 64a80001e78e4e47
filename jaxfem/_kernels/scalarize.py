"""Turn a function of small arrays into a `Program`, by running its jaxpr on arrays of steps."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from .dispatch import Unsupported
from .program import MAX_STEPS, OPERATIONS, Program


def _broadcast(x: np.ndarray, shape: Any, broadcast_dimensions: Any, **_: Any) -> np.ndarray:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _slice(x: np.ndarray, start_indices: Any, limit_indices: Any, strides: Any) -> np.ndarray:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _pad(x: np.ndarray, fill: np.ndarray, padding_config: Any) -> np.ndarray:
    for axis, (low, high, gap) in enumerate(padding_config):
        places = low + np.arange(x.shape[axis]) * (gap + 1)
        size = low + high + x.shape[axis] + gap * max(x.shape[axis] - 1, 0)
        source = np.full(size, -1)
        kept = (places >= 0) & (places < size)
        source[places[kept]] = np.flatnonzero(kept)
        x = np.insert(x, x.shape[axis], fill, axis).take(source, axis)
    return x


_MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *xs, dimension: np.concatenate(xs, dimension),
    "copy": lambda x: x,
    "pad": _pad,
    "reshape": lambda x, new_sizes, dimensions, **_: x.transpose(
        dimensions or range(x.ndim)
    ).reshape(new_sizes),
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "slice": _slice,
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "stack": lambda *xs, axis: np.stack(xs, axis),
    "stop_gradient": lambda x: x,
    "transpose": lambda x, permutation: x.transpose(permutation),
    "unstack": lambda x, axis: list(np.unstack(x, axis=axis)),
}

# Linear in their float operands once the indices are known.
_LINEAR = {"cumsum", "dynamic_slice", "dynamic_update_slice", "gather", "scatter", "scatter-add"}
_LINEAR |= {"tile"}
_CALLS = {"checkpoint", "closed_call", "custom_jvp_call", "custom_vjp_call", "jit", "remat2"}
_REDUCTIONS = {"sum": ("add", 0), "prod": ("mul", 1), "and": ("mul", 1), "or": ("max", 0)}
_REDUCTIONS |= {"max": ("max", -math.inf), "min": ("min", math.inf)}


class _Scalarizer:
    def __init__(self):
        self.program = Program()

    def constants(self, value: Any) -> np.ndarray:
        return _each(self.program.constant, np.asarray(value))

    def op(self, name: str, *operands: np.ndarray | float) -> np.ndarray:
        arrays = [self.constants(x) if isinstance(x, int | float) else x for x in operands]
        return _each(functools.partial(self.program.apply, name), *arrays)

    def evaluate(self, closed: Any, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        jaxpr, consts = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
        inputs = [*map(self.constants, consts), *arguments]
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))
        read = lambda v: self.constants(v.val) if isinstance(v, Literal) else values[v]
        if jaxpr.effects:
            raise Unsupported("the point function has side effects")
        for equation in jaxpr.eqns:
            results = self.equation(equation, *map(read, equation.invars))
            results = results if equation.primitive.multiple_results else [results]
            values.update(zip(equation.outvars, map(np.asarray, results), strict=True))
        return [read(variable) for variable in jaxpr.outvars]

    def equation(self, equation: JaxprEqn, *xs: np.ndarray) -> Any:
        name, params = equation.primitive.name, equation.params
        avals: list[Any] = [v.aval for v in (*equation.invars, *equation.outvars)]
        if any(jnp.issubdtype(aval.dtype, jnp.complexfloating) for aval in avals):
            raise Unsupported("the point function uses complex numbers")
        if name in _CALLS:
            return self.evaluate(params.get("jaxpr") or params["call_jaxpr"], xs)
        if name in _MOVES:
            return _MOVES[name](*xs, **params)
        if name in _LINEAR:
            return self.linear(equation, xs)
        if name.removeprefix("reduce_") in _REDUCTIONS and "axes" in params:
            return self.reduce(name.removeprefix("reduce_"), xs[0], params["axes"])
        if name == "dot_general":
            return self.dot(xs[0], xs[1], params["dimension_numbers"])
        if name == "iota":
            return self.constants(np.indices(params["shape"])[params["dimension"]])
        if name == "cond":
            branches = [self.evaluate(branch, xs[1:]) for branch in params["branches"]]
            if params.get("branches_platforms"):
                return branches[-1]
            return [self.choose(xs[0], cases) for cases in zip(*branches, strict=True)]
        return self.entrywise(name, xs, np.dtype(avals[-1].dtype).kind, params)

    def entrywise(self, name: str, xs: Sequence[np.ndarray], kind: str, params: Any) -> np.ndarray:
        op = self.op
        truncated = lambda x: op("select", op("lt", x, 0), op("ceil", x), op("floor", x))
        # Half a unit keeps a quotient of integers from rounding to just below a whole number.
        nudged = lambda x: op("add", x, op("select", op("lt", x, 0), -0.5, 0.5))
        whole_quotient = lambda x, y: truncated(op("div", nudged(x), y))
        match name, *xs:
            case "convert_element_type", x:
                return op("ne", x, 0) if kind == "b" else truncated(x) if kind in "iu" else x
            case "div", x, y if kind in "iu":
                return whole_quotient(x, y)
            case "rem", x, y:
                quotient = whole_quotient(x, y) if kind in "iu" else truncated(op("div", x, y))
                return op("sub", x, op("mul", y, quotient))
            case "add_any", x, y:
                return op("add", x, y)
            case "and" | "or" | "xor", x, y if kind == "b":
                return op({"and": "min", "or": "max", "xor": "ne"}[name], x, y)
            case "not", x if kind == "b":
                return op("eq", x, 0)
            case "select_n", which, *cases:
                return self.choose(which, cases)
            case "clamp", low, x, high:
                return op("min", op("max", x, low), high)
            case "integer_pow" | "square", x:
                return self.power(x, params.get("y", 2))
            case "rsqrt", x:
                return op("div", 1, op("sqrt", x))
            case "logistic", x:
                return op("div", 1, op("add", 1, op("exp", op("neg", x))))
            case "one_minus_square", x:
                return op("mul", op("add", 1, x), op("sub", 1, x))
            case "sign", x:
                return op("sub", op("gt", x, 0), op("lt", x, 0))
            case "is_finite", x:
                return op("lt", op("abs", x), math.inf)
            case ("platform_index",):
                return self.constants(0)
        if name not in OPERATIONS:
            raise Unsupported(f"the point function uses the JAX primitive {name!r}")
        return op(name, *xs)

    def choose(self, which: np.ndarray, cases: Sequence[np.ndarray]) -> np.ndarray:
        result = cases[0]
        for index, case in enumerate(cases[1:], 1):
            chosen = which if len(cases) == 2 else self.op("eq", which, index)
            result = self.op("select", chosen, case, result)
        return result

    def power(self, x: np.ndarray, exponent: int) -> np.ndarray:
        if exponent <= 0:
            return self.op("div", 1, self.power(x, -exponent)) if exponent else self.one(x)
        half = self.power(x, exponent // 2)
        return self.op("mul", self.op("mul", half, half), x if exponent % 2 else 1)

    def one(self, x: np.ndarray) -> np.ndarray:
        return self.constants(np.ones(x.shape))

    def reduce(self, kind: str, x: np.ndarray, axes: Sequence[int]) -> np.ndarray:
        name, neutral = _REDUCTIONS[kind]
        x = np.moveaxis(x, axes, range(len(axes)))
        terms = [x[(*index, ...)] for index in np.ndindex(x.shape[: len(axes)])]
        terms = terms or [self.constants(np.full(x.shape[len(axes) :], neutral))]
        return functools.reduce(functools.partial(self.op, name), terms)

    def dot(self, x: np.ndarray, y: np.ndarray, dimension_numbers: Any) -> np.ndarray:
        (x_sums, y_sums), (x_batch, y_batch) = dimension_numbers
        shared = len(x_sums) + len(x_batch)
        x = np.moveaxis(x, [*x_sums, *x_batch], range(shared))
        y = np.moveaxis(y, [*y_sums, *y_batch], range(shared))
        x, y = (
            x.reshape(*x.shape, *[1] * (y.ndim - shared)),
            np.expand_dims(y, tuple(range(shared, x.ndim))),
        )
        return self.reduce("sum", self.op("mul", x, y), range(len(x_sums)))

    def linear(self, equation: JaxprEqn, xs: Sequence[np.ndarray]) -> np.ndarray:
        """Learn from JAX itself what a primitive does to each entry."""
        avals: list[Any] = [variable.aval for variable in equation.invars]
        known = lambda x: all(number in self.program.constants for number in x.flat)
        moving = [i for i, aval in enumerate(avals) if jnp.issubdtype(aval.dtype, jnp.floating)]
        if not all(known(x) for i, x in enumerate(xs) if i not in moving):
            raise Unsupported("the point function indexes an array with a traced integer")
        values = np.vectorize(lambda number: self.program.constants.get(number, 0), [float])
        fixed = [values(x).astype(aval.dtype) for x, aval in zip(xs, avals, strict=True)]

        def apply(*floats: Any) -> Any:
            operands = dict(enumerate(fixed)) | dict(zip(moving, floats, strict=True))
            return equation.primitive.bind(*operands.values(), **equation.params)

        with jax.core.eval_context():
            zeros = [np.zeros_like(fixed[i]) for i in moving]
            result = self.constants(apply(*zeros))
            matrices = jax.jit(jax.jacfwd(lambda z: apply(*z)))(zeros) if moving else []
        for i, matrix in zip(moving, matrices, strict=True):
            terms = self.op("mul", self.constants(matrix), xs[i])
            result = self.op("add", result, self.reduce("sum", terms, range(-xs[i].ndim, 0)))
        return result


def _each(function: Callable[..., int], *arrays: np.ndarray) -> np.ndarray:
    entries = np.broadcast(*arrays)
    if entries.size > 4 * MAX_STEPS:
        raise Unsupported(f"the point function handles an array of shape {entries.shape}")
    return np.fromiter(itertools.starmap(function, entries), int).reshape(entries.shape)


def scalarize(closed: ClosedJaxpr) -> Program:
    """Raises `Unsupported` for a function that cannot be unrolled."""
    scalarizer = _Scalarizer()
    program = scalarizer.program
    arguments = [
        _each(functools.partial(program.input, i), np.arange(aval.size).reshape(aval.shape))
        for i, aval in enumerate[Any](closed.in_avals)
    ]
    program.results = scalarizer.evaluate(closed, arguments)
    return program

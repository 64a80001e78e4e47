"""Rules for gather, scatter and similar primitives, which are linear in their float operands."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from ..dispatch import Unsupported
from .arrays import StepArrays

INDEXING = {"cumsum", "dynamic_slice", "dynamic_update_slice", "gather", "scatter", "scatter-add"}
INDEXING |= {"tile"}

_MOST_CHOICES = 256


def index(arrays: StepArrays, equation: JaxprEqn, xs: Sequence[np.ndarray]) -> np.ndarray:
    """Apply a primitive as the matrix that JAX gives for each possible value of a traced index."""
    avals: list[Any] = [variable.aval for variable in equation.invars]
    if len(xs) > 2 and equation.primitive.name != "dynamic_slice" and avals[0].dtype.kind in "biu":
        raise Unsupported("the point function updates an array of integers")
    is_data = lambda i: i == 0 or jnp.issubdtype(avals[i].dtype, jnp.floating)
    data, indices = ([i for i in range(len(xs)) if is_data(i) == which] for which in (True, False))
    constants = arrays.program.constants
    known = np.vectorize(lambda number: constants.get(number, 0), [float])
    base = {i: known(xs[i]).astype(avals[i].dtype) for i in indices}
    traced = [
        (i, at) for i in indices for at in np.ndindex(xs[i].shape) if xs[i][at] not in constants
    ]
    size = max(xs[0].shape, default=1)
    # Traced indices must act independently: at most one in each index vector of a gather or sum.
    by_vector = equation.primitive.name in ("gather", "scatter-add")
    vectors = {at[:-1] for _, at in traced} if by_vector else {()}
    if len(traced) > len(vectors) or len(traced) * size > _MOST_CHOICES:
        raise Unsupported("the point function indexes an array with traced integers")

    @jax.jit
    def affine(given: dict[int, Any]) -> Any:
        def apply(values: dict[int, Any]) -> Any:
            operands = [(given | values)[i] for i in range(len(xs))]
            return equation.primitive.bind(*operands, **equation.params)

        zeros = {i: jnp.zeros(avals[i].shape, jnp.result_type(avals[i].dtype, 1.0)) for i in data}
        return [apply(zeros), *jax.jacfwd(apply)(zeros).values()]

    def learn(given: dict[int, Any]) -> list[np.ndarray]:
        with jax.core.eval_context():
            return [arrays.constants(part) for part in affine(given)]

    parts = first = learn(base)
    for i, at in traced:
        clipped = arrays.op("min", arrays.op("max", xs[i][at], -1), size)
        for value in range(-1, size + 1):
            changed, chosen = base[i].copy(), arrays.op("eq", clipped, value)
            changed[at] = np.array(value).astype(changed.dtype)
            triples = zip(learn(base | {i: changed}), first, parts, strict=True)
            parts = [arrays.op("select", chosen, np.where(a != b, a, c), c) for a, b, c in triples]
    result = parts[0]
    for i, matrix in zip(data, parts[1:], strict=True):
        terms = arrays.op("mul", matrix, xs[i])
        result = arrays.op("add", result, arrays.reduce("sum", terms, range(-xs[i].ndim, 0)))
    return result

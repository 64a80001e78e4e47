"""Stencils as a JAX primitive, whose derivatives of every order run in the same kernels."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.interpreters import ad
from jaxtyping import Array, PyTree

from ..dispatch import Backend, checked_backend, portable_primitive
from . import derivatives, gpu, tpu, xla
from .halo import on_slabs
from .slabs import Slabs
from .stencil import Link, Stencil

_primitive = portable_primitive(
    "stencil",
    lambda *operands, stencil: stencil.results(operands),
    on_slabs(xla.run),
    {"cuda": on_slabs(gpu.run), "tpu": on_slabs(tpu.run)},
)


def reduce_links(
    term: Callable[[Link, PyTree, PyTree], Array],
    fields: PyTree,
    dim: int,
    backend: Backend,
    slabs: Slabs | None,
    combine: Literal["add", "max"] = "add",
) -> Array:
    """Sum `term(link, here, there)` over all `links(dim)`, in each cell of a periodic grid.

    The leaves of `fields` are float arrays of one type. Their last `dim` axes broadcast to the
    grid, and one more before those holds a vector's components. `here` and `there` are `fields` at
    the two ends of the link, with a number for each scalar and a list for each vector. With
    `combine="max"` the result is the largest term instead, and has no derivative. With `slabs`,
    each device works on its own.
    """
    leaves, structure = jax.tree.flatten(fields)
    if combine != "add":
        leaves = jax.lax.stop_gradient(leaves)
    grids = [(1,) * (3 - dim) + (leaf.shape[-dim:] or (1,) * dim) for leaf in leaves]
    shapes = tuple(leaf.shape[:-dim] for leaf in leaves)
    counts = tuple(map(math.prod, shapes))
    stencil = Stencil(_PytreeTerm(term, structure, shapes), dim, counts, (1,), slabs, combine)
    operands = [leaf.reshape(-1, *grid) for leaf, grid in zip(leaves, grids, strict=True)]
    (result,) = _primitive.bind(*operands, stencil=stencil, backend=checked_backend(backend))
    if slabs:  # `jit` looks for a program's devices before the primitive is lowered
        result = slabs.split(result)
    return result.reshape(result.shape[-dim:])


@dataclasses.dataclass(frozen=True)
class _PytreeTerm:
    """An adapter from a term of pytrees to a `Stencil`'s term of flat lists."""

    term: Callable[[Link, PyTree, PyTree], Array]
    structure: Any
    shapes: tuple[tuple[int, ...], ...]

    def __call__(self, link: Link, here: list[Array], there: list[Array]) -> list[Array]:
        term = self.term(link, self._unflatten(here), self._unflatten(there))
        return [jnp.asarray(term, here[0].dtype)]

    def _unflatten(self, scalars: list[Array]) -> PyTree:
        rest = iter(scalars)
        leaves = [list(itertools.islice(rest, *s)) if s else next(rest) for s in self.shapes]
        return jax.tree.unflatten(self.structure, leaves)


def _jvp(
    operands: Sequence[Array], tangents: Sequence[Any], *, stencil: Stencil, backend: Backend
) -> tuple[Any, Any]:
    varied = tuple(type(tangent) is not ad.Zero for tangent in tangents)
    derivative = derivatives.tangent(stencil, varied)
    given = itertools.compress(tangents, varied)
    return (
        _primitive.bind(*operands, stencil=stencil, backend=backend),
        _primitive.bind(*operands, *given, stencil=derivative, backend=backend),
    )


def _transpose(
    cotangents: Sequence[Any], *operands: Any, stencil: Stencil, backend: Backend
) -> list[Array | None]:
    linear = tuple(map(ad.is_undefined_primal, operands))
    known = [operand for operand in operands if not ad.is_undefined_primal(operand)]
    weights = map(ad.instantiate_zeros, cotangents)
    transposed = derivatives.transposed(stencil, linear)
    by_cell = iter(_primitive.bind(*known, *weights, stencil=transposed, backend=backend))

    def summed(operand: Any) -> Array:
        constant_along = [axis for axis, count in enumerate(operand.aval.shape) if count == 1]
        return next(by_cell).sum(constant_along, keepdims=True)

    return [summed(o) if flag else None for o, flag in zip(operands, linear, strict=True)]


ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose

"""The description of a stencil, which the XLA, GPU and TPU back ends all evaluate."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from ..program import Program
from ..unroll.jaxpr import unroll
from .slabs import Slabs

Link = tuple[int, ...]  # the offset from a cell to a neighbour
Offset = tuple[int, ...]  # always along three axes
Term = Callable[[Link, list[Array], list[Array]], list[Array]]
Load = Callable[[int, int, Offset], Any]  # takes an operand, a component and a place


def links(dim: int) -> list[Link]:
    """Return the links to all neighbours, and last to the cell itself, often the largest term."""
    return sorted(itertools.product((-1, 0, 1), repeat=dim), key=lambda link: not any(link))


def reverse(link: Link) -> Link:
    return tuple(-c for c in link)


def grid_of(operands: Sequence[Any]) -> tuple[int, ...]:
    """Return the grid of operands (components, nx, ny, nz), whose constant axes have length 1."""
    return np.broadcast_shapes(*(operand.shape[1:] for operand in operands))


@dataclasses.dataclass(frozen=True)
class Stencil:
    """A sum or maximum of `term(link, here, there)` over all the links of each cell.

    A term takes the components of all operands at the two ends of a link, and returns those of all
    results. The derivative and the transpose of such a sum are again such sums.
    """

    term: Term
    dim: int
    inputs: tuple[int, ...]  # the number of components of each operand
    outputs: tuple[int, ...]
    slabs: Slabs | None
    combine: str = "add"

    def results(self, operands: Sequence[Any]) -> list[jax.ShapeDtypeStruct]:
        grid, dtype = grid_of(operands), operands[0].dtype
        return [jax.ShapeDtypeStruct((count, *grid), dtype) for count in self.outputs]

    def evaluator(
        self, operands: Sequence[Any], load: Load, apply: Callable[..., Any]
    ) -> Callable[[Offset], list[list[Any]]]:
        """Return a function from a cell's place to its results. Calls share their common work."""
        scalars = [(i, c) for i, count in enumerate(self.inputs) for c in range(count)]
        load, apply = functools.cache(load), _memoised(apply)

        def read(ends: tuple[Offset, Offset], number: int, _: int) -> Any:
            end, scalar = divmod(number, len(scalars))
            operand, component = scalars[scalar]
            counts = operands[operand].shape[1:]
            place = tuple(p * (count > 1) for p, count in zip(ends[end], counts, strict=True))
            return load(operand, component, place)

        def evaluate(here: Offset) -> list[list[Any]]:
            terms: list[list[Any]] = [[] for _ in range(sum(self.outputs))]
            for link, program in _programs(self, operands[0].dtype).items():
                ends = here, tuple(map(operator.add, here, link))
                for i, (term,) in enumerate(program.run(functools.partial(read, ends), apply)):
                    if program.writes(i) or self.combine != "add":
                        terms[i].append(term)
            combine = functools.partial(apply, self.combine)
            totals = (functools.reduce(combine, parts or [0.0]) for parts in terms)
            return [list(itertools.islice(totals, count)) for count in self.outputs]

        return evaluate

    def loads(self, operands: Sequence[Any]) -> list[tuple[int, int, Offset]]:
        """Return the arguments of every `Load` that one cell needs."""
        loads = []
        self.evaluator(operands, lambda *what: loads.append(what), lambda *_: None)((0, 0, 0))
        return loads


@functools.lru_cache(maxsize=256)
def _programs(stencil: Stencil, dtype: np.dtype) -> dict[Offset, Program]:
    """Return the unrolled term of each link."""
    cell = [jax.ShapeDtypeStruct((), dtype)] * sum(stencil.inputs)
    trace = lambda link: jax.make_jaxpr(functools.partial(stencil.term, link))(cell, cell)
    return {(0,) * (3 - stencil.dim) + link: unroll(trace(link)) for link in links(stencil.dim)}


def _memoised(apply: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `apply` so that it does each operation on the same values only once."""
    known: dict[tuple[Any, ...], Any] = {}

    def memoised(name: str, *arguments: Any) -> Any:
        key = name, *(repr(a) if isinstance(a, float) else id(a) for a in arguments)
        if key not in known:
            known[key] = apply(name, *arguments), arguments  # kept, so that their ids stay theirs
        return known[key][0]

    return memoised

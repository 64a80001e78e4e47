"""The terms of a stencil's derivative and of its transpose."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .stencil import Link, Stencil, reverse


def _chosen(values: Sequence[Any], flags: Sequence[bool], wanted: bool = True) -> tuple[Any, ...]:
    return tuple(value for value, flag in zip(values, flags, strict=True) if flag == wanted)


@dataclasses.dataclass(frozen=True)
class _DerivedTerm:
    """A term that differentiates the term of `base` by the `varied` operands."""

    base: Stencil
    varied: tuple[bool, ...]  # by operand

    @property
    def flags(self) -> list[bool]:
        """Whether each component of the operands is varied."""
        return [*itertools.chain(*map(itertools.repeat, self.varied, self.base.inputs))]

    def of_varied(self, link: Link, *fixed: Sequence[Array]) -> Any:
        """Return the base term as a function of the varied components at both ends of a link."""

        def merged(*parts: Sequence[Array]) -> list[Array]:
            sources = [iter(part) for part in parts]
            return [next(sources[flag]) for flag in self.flags]

        return lambda *varied: self.base.term(link, *map(merged, fixed, varied))


class _TangentTerm(_DerivedTerm):
    """The term of a stencil's JVP."""

    def __call__(self, link: Link, *ends: list[Array]) -> list[Array]:
        count = len(self.flags)
        fixed, varied = ([_chosen(e[:count], self.flags, v) for e in ends] for v in (False, True))
        tangents = [tuple(end[count:]) for end in ends]
        return jax.jvp(self.of_varied(link, *fixed), varied, tangents)[1]


class _TransposedTerm(_DerivedTerm):
    """The term of a stencil's transpose, which gathers from neighbours and so needs no scatter."""

    def __call__(self, link: Link, here: list[Array], there: list[Array]) -> list[Array]:
        # A cell enters its own term for this link, and its neighbour's for the link back.
        as_start, _ = self.pull_back(link, here, there)
        _, as_end = self.pull_back(reverse(link), there, here)
        return [a + b for a, b in zip(as_start, as_end, strict=True)]

    def pull_back(self, link: Link, start: list[Array], end: list[Array]) -> Any:
        count = self.flags.count(False)
        zeros = [jnp.zeros_like(start[0])] * self.flags.count(True)
        _, pull = jax.vjp(self.of_varied(link, start[:count], end[:count]), zeros, zeros)
        return pull(start[count:])


def tangent(stencil: Stencil, varied: tuple[bool, ...]) -> Stencil:
    """Return the JVP, a stencil of all operands and then the tangents of the `varied` ones."""
    inputs = stencil.inputs + _chosen(stencil.inputs, varied)
    return Stencil(
        _TangentTerm(stencil, varied), stencil.dim, inputs, stencil.outputs, stencil.slabs
    )


def transposed(stencil: Stencil, linear: tuple[bool, ...]) -> Stencil:
    """Return the transpose, a stencil of the operands not `linear` and then the cotangents."""
    inputs = _chosen(stencil.inputs, linear, False) + stencil.outputs
    outputs = _chosen(stencil.inputs, linear)
    return Stencil(_TransposedTerm(stencil, linear), stencil.dim, inputs, outputs, stencil.slabs)

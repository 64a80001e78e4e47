"""Judge each field by its own variation, which a residual's norm may not see at all.

A small rise on 300 K, or a faint field beside a strong one, hardly shows in the residual at rest.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Bool, Float

from .._operators import unflatten
from .system import System

ByField = Float[Array, " fields"]

_CONDITION = 1e6  # of a usual Jacobian; no single solve is believed beyond this times rounding
NOISIEST = 1e-2  # as a share of a field's variation, if rounding leaves no choice


class Tolerance(NamedTuple):
    """The bounds on the relative residual."""

    rtol: Any
    rounding: float  # a residual up to this passes too, if rounding alone keeps it from falling

    @classmethod
    def default(cls, dtype: np.dtype) -> "Tolerance":
        return cls(1e-10, 1e-6) if dtype == np.float64 else cls(1e-5, 3e-2)


def least_contraction(dtype: np.dtype) -> float:
    """Return the share of its step that is taken to remain as error after a linear solve."""
    return _CONDITION * float(jnp.finfo(dtype).eps)


def _resolution(dtype: np.dtype) -> float:
    """Return a relative change that is a little more than rounding."""
    return float(jnp.finfo(dtype).eps) ** 0.8


def shaken(x: Array) -> Array:
    """Change each entry by a little more than its rounding."""
    # Multiplicative hashing gives signs with no pattern.
    bits = jnp.arange(len(x), dtype=jnp.uint32) * np.uint32(2654435761) >> 31
    return x + jnp.where(bits > 0, _resolution(x.dtype), -_resolution(x.dtype)) * x


def _membership(system: System, whole_vectors: bool) -> Bool[np.ndarray, "groups components"]:
    """Group the components into fields: one each, but for those of a vector in a mixed problem."""
    spaces = system.form.spaces
    counts = [math.prod(space._value_shape) for space in spaces]
    is_vector = lambda count: whole_vectors or (len(spaces) > 1 and count == spaces[0].mesh.dim)
    blocks = (np.ones((1, n)) if is_vector(n) else np.eye(n) for n in counts)
    return scipy.linalg.block_diag(*blocks) > 0


def _measures(system: System, x: Array, chosen: Array, *others: Array) -> list[ByField]:
    """Return by field the range of the `chosen` entries of `x`, and each vector's largest entry.

    They are found together, since each reduction is code to compile.
    """
    spaces, columns = system.form.spaces, lambda u: u.reshape(len(u), -1)
    # The other entries of a discontinuous field are slopes within a cell.
    is_value = system.flat([jnp.repeat(s._ones(bool), s.size // s.num_nodes) for s in spaces])
    signed = jnp.where((chosen & is_value)[None], jnp.stack([x, -x]), -math.inf)
    rows = jnp.concatenate(
        [signed, abs(jnp.stack([jnp.where(chosen & ~is_value, x, 0), x, *others]))]
    )
    largest = lambda row: jnp.concatenate([columns(u).max(0) for u in unflatten(spaces, row)])
    highest, depth, slope, *rest = jax.vmap(largest)(rows)
    by_component = jnp.stack([jnp.maximum(highest + depth, slope), *rest])
    return list(jnp.where(_membership(system, False)[None], by_component[:, None], 0).max(2))


def _is_entry(system: System) -> Array:
    """Return a flat mask that is false for the padding of several devices."""
    return system.flat([s._layout.masked(jnp.ones(s.shape, bool)) for s in system.form.spaces])


class Step(NamedTuple):
    """What a line search found."""

    direction: Array
    length: Array  # the share of `direction` that was taken; 0 if none helped
    x: Array  # where it ends
    residual: Array
    noise: Array  # the residual's change if x is `shaken`; 0 unless the residual is small


class Verdict(NamedTuple):
    """What a step shows of the fields' errors."""

    strides: ByField  # the largest change of each field in the last step
    is_settled: Array  # every field is accurate, or has stopped improving
    is_drowned: Array  # one has stopped at an error that hides its variation
    is_quiet: Array  # the whole residual is rounding


class Accuracy(NamedTuple):
    """The error that each field may have when a solve stops."""

    share: Array  # of its variation, that its error may be
    at_start: ByField  # its size; a field that tends to zero has no other
    is_driven: Bool[Array, " fields"]  # its prescribed values vary, so it is no constant

    @classmethod
    def of(cls, system: System, start: Array, rtol: Array) -> "Accuracy":
        lift, constraints = system.constraints.lift, system.constraints
        is_fixed = _is_entry(system) & (constraints.release(jnp.ones_like(lift)) == 0)
        spans, sizes, at_start = _measures(system, lift, is_fixed, start)
        # A component that is prescribed as cos(π/2) times a speed is not driven.
        spaces = _membership(system, True) @ _membership(system, False).T
        largest = jnp.where(spaces.T @ spaces, sizes[None], 0).max(1)
        share = jnp.maximum(100 * rtol, Tolerance.default(np.dtype(float)).rounding)
        return cls(share, at_start, spans > _resolution(lift.dtype) * largest)

    def verdict(self, system: System, step: Step, contraction: Array, before: ByField) -> Verdict:
        """Judge a step that shrank the residual by `contraction`, and followed these strides."""
        resolution, rtol = _resolution(step.x.dtype), Tolerance.default(step.x.dtype).rtol
        spans, sizes, strides, residuals, noises = _measures(
            system,
            system.with_prescribed(step.x),
            _is_entry(system),
            step.direction,
            step.residual,
            step.noise,
        )
        remaining = jnp.maximum(contraction, least_contraction(step.x.dtype)) * strides.max()
        errors, quiet = jnp.minimum(strides, remaining), residuals <= noises
        # Into a field that is zero, each step may leak the rounding of the others anew.
        is_renewed = (strides > sizes / 2) & (strides > before / 2) & ~self.is_driven
        quiet |= is_renewed & (sizes <= resolution * sizes.max())
        least = resolution * jnp.maximum(sizes, self.at_start)
        accurate = errors <= jnp.maximum(self.share * spans, least)
        # A field that is zero, such as an idle multiplier, is all rounding.
        accurate |= quiet & ~self.is_driven & (errors <= resolution * sizes.max())
        may_be_zero = (sizes <= 2 * spans) & accurate.any()
        is_blank = ~self.is_driven & (may_be_zero | (spans <= 3 * rtol * sizes))
        spent = ~accurate & quiet & (strides > before / 2)
        drowned = spent & ~is_blank & (strides > NOISIEST * spans)
        return Verdict(strides, (accurate | spent).all(), drowned.any(), quiet.all())

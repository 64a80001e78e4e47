"""The halo exchange of a stencil on several devices, each of which has one slab of the grid.

A kernel first takes a slab as periodic, which is right for all but its two faces, and then redoes
those on six planes. So no slab is copied to make room for a halo, and the bulk of the work does not
wait for the neighbours.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..dispatch import Implementation
from .slabs import Slabs
from .stencil import Stencil

_FIRST, _LAST = 1, 4  # where the faces are among the six planes


def on_slabs(kernel: Implementation) -> Implementation:
    """Wrap a back end so that it runs on each of the stencil's slabs, if there are any."""

    def run(*operands: Array, stencil: Stencil, **options: Any) -> Any:
        local, slabs = functools.partial(kernel, stencil=stencil, **options), stencil.slabs
        if not slabs:
            return local(*operands)
        varies = [slabs.cut(operand) is not None for operand in operands]
        if not any(varies):
            return slabs.map(local, operands)
        shifts: list[set[tuple[int, int]]] = [set() for _ in operands]
        for operand, component, place in stencil.loads(operands):
            shifts[operand].add((component, place[slabs.axis]))

        def on_slab(*parts: Array) -> list[Array]:
            thin = [
                _around_faces(part, shifted, slabs) if split else part
                for part, shifted, split in zip(parts, shifts, varies, strict=True)
            ]
            pairs = zip(local(*parts), local(*thin), strict=True)
            return [_with_faces(bulk, faces, slabs) for bulk, faces in pairs]

        return slabs.map(on_slab, operands)

    return run


def _around_faces(part: Array, shifts: set[tuple[int, int]], slabs: Slabs) -> Array:
    """Return six planes: the slab's first between its two neighbours, then its last likewise."""
    axis = part.ndim + slabs.axis
    plane = functools.partial(jax.lax.dynamic_index_in_dim, part, axis=axis)

    def beyond(side: int, face: Array) -> Array:
        read = np.array(sorted(component for component, shift in shifts if shift == side))
        return face.at[read].set(slabs.fetch(face[read], side)) if read.size else face

    end = slabs.last_plane()
    first, last = plane(0), plane(end)
    before, after = beyond(-1, last), beyond(1, first)
    second = jnp.where(end > 0, plane(jnp.minimum(end, 1)), after)
    second_last = jnp.where(end > 0, plane(jnp.maximum(end - 1, 0)), before)
    return jnp.concatenate([before, first, second, second_last, last, after], axis)


def _with_faces(bulk: Array, faces: Array, slabs: Slabs) -> Array:
    """Return `bulk` with its first and last planes taken from the results on the six planes."""
    axis = bulk.ndim + slabs.axis
    for source, target in (_FIRST, 0), (_LAST, slabs.last_plane()):
        face = jax.lax.index_in_dim(faces, source, axis)
        bulk = jax.lax.dynamic_update_index_in_dim(bulk, face, target, axis)
    return bulk

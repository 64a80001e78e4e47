"""This generator meshes the channel with a cylinder of the DFG benchmarks."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from .._checks import is_count
from .._tracing import float_array, is_concrete
from .blocks import DEGREE, block, extrude, plane, weld
from .mesh import Mesh

_HEIGHT = 0.41
_RADIUS = 0.05
_LAYERS = 0, 0.1, 0.28, 0.5, 0.72, 0.9, 1  # along z
_AROUND = 6  # cells along a quarter of the cylinder
_RINGS = 7


class _Channel(NamedTuple):
    """The cylinder sits in rings of cells that fill a square; plain blocks lie to either side."""

    centre: float
    length: float
    upstream: int
    downstream: int


_CHANNELS = {2: _Channel(0.2, 2.2, 0, 14), 3: _Channel(0.5, 2.5, 2, 10)}


def _graded(share: np.ndarray, ratio: float) -> np.ndarray:
    """Map [0, 1] to itself, so that the last cells are about `ratio` times the first."""
    return (ratio**share - 1) / (ratio - 1)


def _section(channel: _Channel) -> np.ndarray:
    """Return the nodes (cells, nodes) of the plane mesh, as complex numbers."""
    left, right = channel.centre - 0.2, channel.centre + 0.2
    centre = complex(channel.centre, 0.2)
    corners = [complex(right, 0), complex(right, _HEIGHT), complex(left, _HEIGHT), complex(left, 0)]
    out, along = block((_RINGS, _AROUND))
    blocks = []
    for quarter, (start, end) in enumerate(zip(corners, np.roll(corners, -1), strict=True)):
        circle = centre + _RADIUS * np.exp(0.5j * np.pi * (quarter - 0.5 + along))
        blocks.append(circle + _graded(out, 8) * (start + along * (end - start) - circle))
    for start, end, count in (
        (right, channel.length, channel.downstream),
        (left, 0, channel.upstream),
    ):
        s, t = block((count, _AROUND))
        blocks.append(start + _graded(s, 4) * (end - start) + 1j * _HEIGHT * t)
    return np.concatenate(blocks)


def cylinder_channel(level: int = 0, dim: int = 2, radius: ArrayLike = _RADIUS) -> Mesh:
    """Return the DFG benchmark's channel, refined `level` times, with a cylinder of `radius`.

    Its boundaries are `inlet`, `outlet`, `walls` and `cylinder`.
    """
    if not is_count(dim, 2, 3):
        raise ValueError(f"dim must be 2 or 3, not {dim!r}.")
    radius = float_array(radius)
    if is_concrete(radius) and not (radius.shape == () and 0 < float(radius) < 0.19):
        raise ValueError(f"radius must be between 0 and 0.19 to fit the channel, not {radius}.")
    channel = _CHANNELS[dim]
    section = _section(channel)
    from_middle = lambda x: abs(x[..., 1:] - _HEIGHT / 2)
    from_axis = lambda x: np.hypot(x[..., 0] - channel.centre, x[..., 1] - 0.2)
    mesh = weld(
        plane(section) if dim == 2 else extrude(section, _HEIGHT * np.array(_LAYERS)),
        level,
        inlet=lambda x: np.isclose(x[..., 0], 0),
        outlet=lambda x: np.isclose(x[..., 0], channel.length),
        walls=lambda x: np.any(np.all(np.isclose(from_middle(x), _HEIGHT / 2), 2), 2)[..., None],
        cylinder=lambda x: np.isclose(from_axis(x), _RADIUS),
    )
    return Mesh(_resize(mesh.nodes, radius, channel.centre), DEGREE, mesh._topology)


@jax.jit
def _resize(x: Array, radius: Array, centre: float) -> Array:
    """Stretch the distances from the axis below 0.2, so that the cylinder gets `radius`."""
    offset = x[..., :2] - jnp.array([[[centre, 0.2]]], x.dtype)
    distance = jnp.linalg.norm(offset, axis=-1, keepdims=True)
    shift = (radius - _RADIUS) * jnp.maximum(0.2 - distance, 0) / (0.2 - _RADIUS)
    return x.at[..., :2].add(shift * offset / distance)

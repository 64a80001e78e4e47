"""This generator meshes a straight pipe of round section."""

import math

import jax.numpy as jnp
import numpy as np

from .blocks import DEGREE, block, check_level, extrude, weld
from .mesh import Mesh
from .size import check_size

_CORE = 0.4  # half the side of the central square, for radius 1


def _disc() -> np.ndarray:
    """Return the nodes of a unit disc: a square of 2 × 2 cells inside one ring of 8."""
    s, t = block((2, 2))
    out, along = block((1, 2))
    side, arc = _CORE * (1 + 1j * (2 * along - 1)), np.exp(0.5j * np.pi * (along - 0.5))
    ring = [1j**quarter * (side + out * (arc - side)) for quarter in range(4)]
    return np.concatenate([_CORE * (2 * s - 1 + 1j * (2 * t - 1)), *ring])


def pipe(radius: float, length: float, level: int = 0) -> Mesh:
    """Return a pipe from z = 0 to `length`, refined `level` times.

    Its boundaries are `inlet`, `outlet` and `walls`. At level 0 a section has 12 cells, about one
    radius long.
    """
    if not (0 < radius < math.inf and 0 < length < math.inf):
        raise ValueError(f"radius and length must be positive, not {radius} and {length}.")
    disc = _disc()
    advice = "Cells are about one radius long, so check that radius and length have one unit."
    check_size(len(disc) * float(length / radius), 3, DEGREE, advice)
    layers = max(round(length / radius), 1)
    check_level(level, len(disc) * int(layers), 3)
    mesh = weld(
        extrude(disc, np.arange(layers + 1.0)),
        level,
        inlet=lambda x: np.isclose(x[..., 2], 0),
        outlet=lambda x: np.isclose(x[..., 2], layers),
        walls=lambda x: np.isclose(np.hypot(x[..., 0], x[..., 1]), 1),
    )
    scales = jnp.array([[[radius, radius, length / layers]]], mesh.nodes.dtype)
    return Mesh(mesh.nodes * scales, DEGREE, mesh._topology)

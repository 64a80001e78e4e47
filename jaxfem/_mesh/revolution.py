"""A plane mesh as the section of a body of revolution: x is the axis, and y the radius."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._devices import on_host
from .._tracing import is_concrete
from .forest import on_faces


def negligible_radius(cell_nodes: Any) -> Any:
    """Return the radius that rounding may leave of 0, as in a sin π."""
    return np.finfo(cell_nodes.dtype).eps ** 0.7 * abs(cell_nodes[..., 1]).max()


def faces_on_axis(cell_nodes: Array, degree: int, faces: np.ndarray) -> np.ndarray:
    """Return, for each of these faces, whether it lies on the axis."""
    x = on_host(cell_nodes)
    return (on_faces(x[..., 1], faces, 2, degree) <= negligible_radius(x)).all(1)


def checked_section(cell_nodes: Array) -> Array:
    """Refuse nodes that are no section. Traced ones become NaN if they cross the axis."""
    if (dim := cell_nodes.shape[-1]) != 2:
        raise ValueError(
            "An axisymmetric problem needs a 2D mesh, with x along the axis and y the radius, not "
            f"a {dim}D one."
        )
    x = np.asarray(cell_nodes) if is_concrete(cell_nodes) else cell_nodes
    crosses_axis = x[..., 1].min() < -negligible_radius(x)
    if not is_concrete(cell_nodes):
        return cell_nodes * jnp.where(crosses_axis, jnp.nan, 1).astype(x.dtype)
    if crosses_axis:
        raise ValueError(
            "In an axisymmetric problem y is the radius, and radii cannot be negative, but the "
            f"mesh reaches y = {x[..., 1].min():.6g}. Mesh only the half with y ≥ 0."
        )
    return cell_nodes

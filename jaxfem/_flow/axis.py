"""A plane mesh as the section of a body of revolution: x is the axis, and y the radius."""

from typing import Any

import numpy as np

from .._devices import on_host
from .._mesh.forest import on_faces
from .._mesh.mesh import Mesh
from .._tracing import is_concrete


def negligible_radius(cell_nodes: Any) -> Any:
    """What rounding may leave of 0, as in a sin π."""
    return np.finfo(cell_nodes.dtype).eps ** 0.7 * abs(cell_nodes[..., 1]).max()


def crosses_axis(cell_nodes: Any) -> Any:
    return cell_nodes[..., 1].min() < -negligible_radius(cell_nodes)


def faces_on_axis(mesh: Mesh, faces: np.ndarray) -> np.ndarray:
    cell_nodes = on_host(mesh.nodes)
    radii = on_faces(cell_nodes[..., 1], faces, 2, mesh.degree)
    return (radii <= negligible_radius(cell_nodes)).all(1)


def check_section(mesh: Mesh) -> None:
    if mesh.dim != 2:
        raise ValueError(
            "An axisymmetric flow needs a 2D mesh, with x along the axis and y the radius, not a "
            f"{mesh.dim}D one."
        )
    if is_concrete(mesh) and crosses_axis(cell_nodes := np.asarray(mesh.nodes)):
        raise ValueError(
            "In an axisymmetric flow y is the radius, and radii cannot be negative, but the mesh "
            f"reaches y = {cell_nodes[..., 1].min():.6g}. Mesh only the half with y ≥ 0."
        )

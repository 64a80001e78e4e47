"""Draw fields in colour, on slices and as streamlines."""

from typing import Any

import numpy as np

from .._checks import is_count
from .._io import Quantity, Result, contents, even_points, sample
from .._mesh import Mesh
from .._operators import Field
from ._axes import PLAIN_TEXT, Axes, add_curves, colour_bar, new_axes, plane_axes
from ._pieces import Triangles, choose_plane, cut, on_grid, outlines, triangles

_GRID_POINTS = 200_000  # on which streamlines are traced


def field(
    solution: Result,
    name: str | None = None,
    *,
    component: int | None = None,
    mesh: Mesh | None = None,
    colorbar: bool = True,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw a field in colour, or in 1D as a curve; of a vector, its magnitude or one `component`.

    `name` picks the field from a flow or a mapping, by default the first. `PerCell` values on their
    own need `mesh`. `style` goes to Matplotlib's `tripcolor`, or in 1D to `plot`.
    """
    mesh, name, quantity = _one_field(solution, name, mesh)
    if mesh.dim == 3:
        raise ValueError("A 3D field is drawn on a plane through it. Use plot.slice.")
    if mesh.dim == 2:
        return _paint(triangles(mesh, quantity), name, component, colorbar, ax, "xy", style)
    xi = even_points(1, max(4, 600 // mesh.num_cells))
    values, label = _scalar(sample(quantity, xi), name, component)
    ax = ax or new_axes((6, 3.6))
    add_curves(ax, np.stack([sample(mesh, xi)[..., 0], values], -1), **style)
    ax.set_xlabel("x")
    ax.set_ylabel(label, **PLAIN_TEXT)
    return ax


def slice(
    solution: Result,
    name: str | None = None,
    *,
    x: float | None = None,
    y: float | None = None,
    z: float | None = None,
    component: int | None = None,
    mesh: Mesh | None = None,
    colorbar: bool = True,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw a 3D field as `field` does, on the plane at `x`, `y` or `z`; by default the middle z."""
    mesh, name, quantity = _one_field(solution, name, mesh)
    plane = choose_plane(mesh, x, y, z)
    ax = _paint(cut(mesh, quantity, plane), name, component, colorbar, ax, plane.labels, style)
    ax.set_title(str(plane))
    return ax


def streamlines(
    solution: Result,
    name: str | None = None,
    *,
    x: float | None = None,
    y: float | None = None,
    z: float | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw the streamlines of a vector field; in 3D, of its part in a plane placed as for `slice`.

    `style` goes to Matplotlib's `streamplot`: `color`, `density` and `start_points`, say.
    """
    mesh, name, vectors = _one_field(solution, name, None)
    # A third component on a plane mesh, such as a swirl, is left out.
    if (
        not isinstance(vectors, Field)
        or vectors.space.components not in (mesh.dim, 3)
        or mesh.dim < 2
    ):
        raise ValueError(
            f"Streamlines need a 2D or 3D Field with a component for each direction. {name!r} is "
            "not one."
        )
    plane = None if mesh.dim == 2 and x is y is z is None else choose_plane(mesh, x, y, z)
    pieces = triangles(mesh, vectors) if plane is None else cut(mesh, vectors, plane)
    _check_finite(pieces.values, name)
    low, high = pieces.x.min(0), pieces.x.max(0)
    shape = (high - low) / np.sqrt(np.prod(high - low))
    lines = list(map(np.linspace, low, high, np.ceil(shape * _GRID_POINTS**0.5 + 1).astype(int)))
    u, v = on_grid(pieces, lines)[plane.others if plane else [0, 1]]
    u[np.hypot(u, v) < 1e-9 * np.nanmax(abs(pieces.values))] = np.nan  # rounding errors on walls

    ax = plane_axes(ax, pieces.x, plane.labels if plane else "xy")
    if plane is None:
        walls = outlines(mesh, mesh._topology.outer_faces)
        add_curves(ax, walls, color="black", linewidth=0.8, zorder=2.1, solid_capstyle="round")
        ax.margins(0)
    else:
        ax.set_title(str(plane))
    colour = "white" if any(each.get_array() is not None for each in ax.collections) else "C0"
    density = np.clip(shape, 0.6, 2)
    defaults = {"color": colour, "linewidth": 0.6, "arrowsize": 0.7, "density": density}
    ax.streamplot(lines[0], lines[1], u, v, **{**defaults, **style})
    return ax


def _one_field(solution: Result, name: str | None, mesh: Mesh | None) -> tuple[Mesh, str, Quantity]:
    if isinstance(solution, Quantity) and name is not None:
        solution = {name: solution}
    mesh, quantities, *_ = contents(solution, mesh, only=[name])
    return mesh, *quantities.popitem()


def _scalar(values: np.ndarray, name: str, component: int | None) -> tuple[np.ndarray, str]:
    """Reduce `values` (..., width) to a component or magnitude, and return it with its label."""
    _check_finite(values, name)
    width, name = values.shape[-1], "shear rate" if name == "shear_rate" else name
    if component is not None and not is_count(component, 0, width - 1):
        raise ValueError(f"component must be from 0 to {width - 1}, not {component!r}.")
    if width == 1:
        return values[..., 0], name
    if component is None:
        return np.linalg.norm(values, axis=-1), "speed" if name == "velocity" else f"|{name}|"
    return values[..., component], f"{name}[{component}]"


def _check_finite(values: np.ndarray, name: str) -> None:
    if not np.isfinite(values).any():
        raise ValueError(f"{name!r} is NaN or infinite everywhere. Did its solve converge?")


def _paint(
    pieces: Triangles,
    name: str,
    component: int | None,
    colorbar: bool,
    ax: Axes | None,
    labels: Any,
    style: dict[str, Any],
) -> Axes:
    values, label = _scalar(pieces.values, name, component)
    if np.ptp(values) < 1e-12 * abs(values[0]):  # or rounding errors would fill the colour scale
        values = np.full_like(values, values[0])
    if name == "vorticity" and values.min() < 0 and "norm" not in style:  # its sign matters
        style = {"cmap": "RdBu_r", "vmin": -abs(values).max(), "vmax": abs(values).max(), **style}
    ax = plane_axes(ax, pieces.x, labels)
    corners = pieces.corners[np.isfinite(values)[pieces.corners].all(1)]
    style = {"shading": "gouraud", "rasterized": True, **style}  # a PDF of triangles is huge
    artist = ax.tripcolor(pieces.x[:, 0], pieces.x[:, 1], values, triangles=corners, **style)
    artist.sticky_edges.x[:], artist.sticky_edges.y[:] = np.c_[pieces.x.min(0), pieces.x.max(0)]
    ax.autoscale_view()
    if colorbar:
        colour_bar(ax, artist, label)
    return ax

"""Draw a mesh with its named boundaries and regions."""

from typing import Any

import numpy as np

from .._io import Result, contents
from .._mesh import Mesh
from ._axes import Axes, add_curves, legend, new_axes, plane_axes, right_margin
from ._pieces import outlines, polygons, tiles


def mesh(mesh: Result, *, boundaries: bool = True, ax: Axes | None = None, **style: Any) -> Axes:
    """Draw the cells of a mesh, or of a solution's; in 3D, its surface.

    `boundaries` colours and lists the named ones and, in 2D, the regions if there are several and
    none overlap. `style` goes to the cells' edges: `color` and `linewidth`, say.
    """
    mesh = contents(mesh, only=()).mesh
    named = mesh._topology.boundaries if boundaries else {}
    draw = _draw_3d if mesh.dim == 3 else _draw_flat
    ax, handles = draw(mesh, list(named.values()), ax, style)
    shades = _shade_regions(mesh, ax) if boundaries and mesh.dim == 2 else {}
    if names := [*named, *shades]:
        gap = 0.8 if ax.child_axes else 0.45 if mesh.dim == 3 else 0  # for a colour bar, or labels
        place = {"bbox_to_anchor": (gap, 0.5), "bbox_transform": right_margin(ax)}
        handles += shades.values()
        legend(ax, handles, names, loc="center left", ncols=len(names) // 16 + 1, **place)
    return ax


def _shade_regions(mesh: Mesh, ax: Axes) -> dict[str, Any]:
    """Fill a few disjoint regions, unless a field is drawn there, and return their artists."""
    from matplotlib import colormaps
    from matplotlib.collections import PolyCollection

    regions, palette = mesh._topology.regions, colormaps["Set3"]
    if ax.collections or not 2 <= len(regions) <= palette.N:
        return {}
    if np.bincount(np.concatenate(list(regions.values()))).max() > 1:
        return {}
    loops, look = polygons(mesh), {"linewidth": 0, "zorder": 0.5}
    return {
        name: ax.add_collection(PolyCollection(list(loops[cells]), color=palette(index), **look))
        for index, (name, cells) in enumerate(regions.items())
    }


def _colours(count: int) -> list[Any]:
    from matplotlib import colormaps

    palette = colormaps["tab10"] if count <= 10 else colormaps["turbo"].resampled(count)
    return [palette(index) for index in range(count)]


def _edge_style(style: dict[str, Any], width: float = 0.4) -> dict[str, Any]:
    from matplotlib.cbook import normalize_kwargs
    from matplotlib.lines import Line2D

    return {"color": "0.35", "linewidth": width, **normalize_kwargs(style, Line2D)}


def _draw_flat(
    mesh: Mesh, groups: list[np.ndarray], ax: Axes | None, style: dict[str, Any]
) -> tuple[Axes, list[Any]]:
    style = _edge_style(style)
    curves = outlines(mesh, np.arange(mesh.num_cells * 2 * mesh.dim))
    if mesh.dim == 1:
        curves, ax = np.pad(curves, ((0, 0), (0, 0), (0, 1))), ax or new_axes((7, 1.4))
        ax.set(xlabel="x", yticks=[])
        add_curves(ax, curves.reshape(-1, 2, 2), **{"marker": "|", **style})
    else:
        ax = plane_axes(ax, curves)
        ax.margins(*0.015 * np.ptp(curves, axis=(0, 1)).max() / np.ptp(curves, axis=(0, 1)))
        add_curves(ax, curves, **style)
    handles, layers = [], np.zeros(len(curves), int)
    for faces, colour in zip(groups, _colours(len(groups)), strict=True):
        layer = layers[faces].max(initial=0)  # a face's second name is a wider line beneath
        layers[faces] = layer + 1
        size = {"marker": "o", "markersize": 6 + 5 * layer} if mesh.dim == 1 else {}
        look = {"color": colour, "zorder": 2.5 + 0.4 / (1 + layer), "solid_capstyle": "round"}
        handles.append(add_curves(ax, curves[faces], linewidth=2 + 3 * layer, **look, **size))
    return ax, handles


def _draw_3d(
    mesh: Mesh, groups: list[np.ndarray], ax: Any, style: dict[str, Any]
) -> tuple[Axes, list[Any]]:
    ax = ax or new_axes((7, 5), projection="3d")
    if ax.name != "3d":
        raise ValueError("A 3D mesh needs 3D axes: figure.add_subplot(projection='3d').")
    from matplotlib.patches import Patch
    from mpl_toolkits.mplot3d.art3d import Poly3DCollection

    faces, colours = _surface(mesh), np.array(_colours(len(groups))).reshape(-1, 4)
    quads, fills = tiles(mesh, faces), np.tile([0.6, 0.6, 0.6, 0.15], (len(faces), 1))
    diagonals = quads[:, :, 2] - quads[:, :, 0], quads[:, :, 3] - quads[:, :, 1]
    areas = np.linalg.norm(np.cross(*diagonals), axis=-1).sum(1)
    members = [np.isin(faces, group) for group in groups]
    shares = np.array([areas[mask].sum() / areas.sum() for mask in members])
    colours[:, 3] = np.clip(0.1 / shares, 0.15, 0.75)  # small boundaries show through large ones
    for index in np.argsort(-shares):
        fills[members[index]] = colours[index]
    fills = np.repeat(fills, quads.shape[1], 0)
    ax.add_collection3d(Poly3DCollection(np.concatenate(quads), facecolors=fills, linewidth=0))
    width = min(0.4, 6 / len(faces) ** 0.5)
    add_curves(ax, outlines(mesh, faces), **{"zorder": 10, **_edge_style(style, width)})

    low, high = quads.min((0, 1, 2)), quads.max((0, 1, 2))
    ax.set_box_aspect(high - low, zoom=0.9)
    for name, *limits in zip("xyz", low, high, strict=True):
        length = np.ptp(limits) / max(high - low)
        ax.set(**{f"{name}lim": limits, f"{name}label": name})
        prune = "lower" if name == "z" else "upper"
        ax.locator_params(name, nbins=max(2, round(5 * length)), prune=prune)
    ax.grid(False)
    return ax, [Patch(facecolor=tuple(colour)) for colour in colours]


def _surface(mesh: Mesh) -> np.ndarray:
    """Return the outer faces, and those across which the mesh is periodic."""
    forest = mesh._topology.forest
    seams = [level.seams[~split] for level, split in zip(forest.levels, forest.split, strict=True)]
    return np.flatnonzero(forest.outer | np.concatenate(seams))

"""Meshes and fields, checked by the drawn pixels and lines."""

import io
import subprocess
import sys
from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import scrambled, with_hanging_nodes

import jaxfem as jf
from jaxfem import plot

CHANNEL, SQUARE, CUBE = jf.cylinder_channel(), jf.box((2, 2)), scrambled((2, 2, 2))


def field(mesh, f, degree=2, components=None, **options):
    space = jf.Space(mesh, degree, components, **options)
    return jf.Field(space, space.interpolate(f))


def pixels(ax, points):
    """Red, green and blue, from 0 to 1."""
    ax.figure.canvas.draw()
    columns, rows = ax.transData.transform(points).astype(int).T
    return np.asarray(ax.figure.canvas.buffer_rgba())[::-1][rows, columns, :3] / 255


def vertices(line):
    points = np.transpose(line.get_data_3d()) if line.axes.name == "3d" else line.get_xydata()
    return points[np.isfinite(points).all(1)]


def painted(ax):
    """The corners of the coloured triangles, and their areas."""
    x = np.array([path.vertices[:3] for path in ax.collections[0].get_paths()])
    return x, abs(np.linalg.det(x[:, 1:] - x[:, :1])) / 2


@pytest.mark.slow
def test_importing_jaxfem_leaves_slow_modules_alone():
    slow = {"matplotlib", "meshio", "optax", "scipy.linalg", "scipy.sparse", "scipy.special"}
    check = f"import sys, jaxfem; jaxfem.plot.field; assert not {slow} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_a_mesh_has_round_walls_in_the_colours_of_its_legend():
    ax = plot.mesh(CHANNEL)
    key = ax.get_legend()
    colours = {t.get_text(): h.get_color() for t, h in zip(key.texts, key.get_lines(), strict=True)}
    assert tuple(colours) == CHANNEL.boundary_names
    (wall,) = (line for line in ax.lines if line.get_color() == colours["cylinder"])
    x = wall.get_xydata()
    chords = (x[1:] + x[:-1]) / 2
    radii = np.linalg.norm(chords[np.isfinite(chords[:, 0])] - 0.2, axis=1)
    np.testing.assert_allclose(radii, 0.05, rtol=1e-3)


def test_disjoint_regions_are_shaded_in_the_colours_of_the_legend():
    mesh = SQUARE.name_region("xmin", lambda x: x[0] < 0.5)
    mesh = mesh.name_region("_$b$", lambda x: (x[0] > 0.5) & (x[1] > 0.5))
    ax = plot.mesh(mesh)
    key = ax.get_legend()
    assert [text.get_text() for text in key.texts] == [*mesh.boundary_names, "xmin", "_$b$"]
    expected = [*(patch.get_facecolor()[:3] for patch in key.get_patches()), (1, 1, 1)]
    found = pixels(ax, [(0.25, 0.25), (0.75, 0.75), (0.75, 0.25)])
    np.testing.assert_allclose(found, expected, atol=0.01)
    assert not plot.mesh(mesh.name_region("all", lambda x: True)).collections
    assert not plot.mesh(mesh, boundaries=False).collections


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_names_stay_text(dim):
    name = r"_<a> & $\b$"
    mesh = jf.box((2,) * dim).name_boundary(name, lambda x: x[0] < 0.4)
    draw = plot.slice if dim == 3 else plot.field
    for ax in plot.mesh(mesh), draw({name: jf.PerCell(np.arange(2**dim))}, mesh=mesh):
        with plt.rc_context({"svg.fonttype": "none"}):
            ax.figure.savefig(file := io.BytesIO(), format="svg")
        assert name in list(ElementTree.fromstring(file.getvalue()).itertext())


def test_a_3d_mesh_shows_its_surface_even_if_periodic():
    ax = plot.mesh(jf.box((2, 2, 2), periodic=(0, 1, 2)))
    x = vertices(ax.lines[0])
    assert len(x) == 24 * 5
    np.testing.assert_array_equal(abs(x - 0.5).max(1), 0.5)


@pytest.mark.parametrize("discontinuous", [False, True])
def test_colours_are_the_values_and_holes_are_empty(discontinuous):
    wave = lambda x: jnp.cos(4 * x[0] + 5 * x[1])
    _, given_ax = plt.subplots(figsize=(14, 3))
    u = field(CHANNEL, wave, 3, discontinuous=discontinuous)
    assert plot.field(u, ax=given_ax, cmap="gray", vmin=-1, vmax=2) is given_ax
    angles = np.linspace(0, 2 * np.pi, 30)
    circle = np.c_[np.cos(angles), np.sin(angles)]
    x = np.r_[0.2 + 0.055 * circle, np.linspace([0.3, 0.02], [2.1, 0.39])]
    greys, screen = pixels(given_ax, x)[:, 0], given_ax.transData
    centres = screen.inverted().transform(np.floor(screen.transform(x)) + 0.5)
    np.testing.assert_allclose(3 * greys - 1, wave(centres.T), atol=0.03)  # 2.5 shades of 256
    assert (pixels(given_ax, 0.2 + 0.045 * circle) == 1).all()
    assert painted(given_ax)[1].sum() == pytest.approx(2.2 * 0.41 - np.pi * 0.05**2, rel=1e-5)


def test_values_per_cell_with_a_gap():
    mesh = with_hanging_nodes(SQUARE, 1)
    values = np.r_[np.nan, np.linspace(0, 0.9, mesh.num_cells - 1)]
    ax = plot.field(jf.PerCell(values), mesh=mesh, cmap="gray", vmax=1, colorbar=False)
    expected = np.nan_to_num(values, nan=1)
    np.testing.assert_allclose(pixels(ax, mesh.centres())[:, 0], expected, atol=0.01)


def test_magnitudes_components_and_constants():
    u = field(SQUARE, lambda x: jnp.array([3, -4]) * x[0], components=2)
    assert plot.field(u).collections[0].get_clim() == pytest.approx((0, 5))
    assert plot.field(u, component=1).collections[0].get_clim() == pytest.approx((-4, 0))
    assert plot.field(u, "vorticity", component=1).collections[0].get_clim() == pytest.approx(
        (-4, 4)
    )
    assert np.ptp(plot.field(field(SQUARE, 0.3)).collections[0].get_array()) == 0


def test_a_curve_in_1d_and_float32():
    with jax.enable_x64(False):
        x, y = vertices(plot.field(field(jf.box((2,)), lambda x: x[0] ** 2)).lines[0]).T
    assert len(np.unique(x)) > 100
    np.testing.assert_allclose(y, x**2, atol=1e-6)


def streamline_points(ax):
    return ax.collections[-1].get_segments()


def test_streamlines_follow_the_stream_function_around_a_hole():
    def potential_flow(x):
        w = 1 - 0.05**2 / (x[0] - 0.2 + 1j * (x[1] - 0.2)) ** 2
        return jnp.array([w.real, -w.imag])

    starts = np.c_[np.full(6, 0.01), np.linspace(0.1, 0.3, 6)]
    ax = plot.streamlines(field(CHANNEL, potential_flow, 3, 2), start_points=starts, density=5)
    lines = streamline_points(ax)
    assert len(lines) == 6
    for x in lines:
        radii = np.linalg.norm(x - 0.2, axis=1)
        assert radii.min() > 0.05 and x[-1, 0] > 2
        assert np.ptp((x[:, 1] - 0.2) * (1 - 0.05**2 / radii**2)) < 1e-3


def test_a_slice_of_a_pipe_with_its_streamlines():
    u = field(jf.pipe(0.5, 2), lambda x: jnp.array([-x[1], x[0], x[0] + x[2]]), 4, 3)
    ax = plot.slice(u, z=0.7, component=2, cmap="gray", vmin=0, vmax=2)
    assert painted(ax)[1].sum() == pytest.approx(np.pi / 4, rel=2e-3)
    x = np.linspace([-0.3, -0.35], [0.35, 0.3])
    np.testing.assert_allclose(2 * pixels(ax, x)[:, 0], x[:, 0] + 0.7, atol=0.02)
    lines = streamline_points(plot.streamlines(u, z=0.7, ax=ax))
    assert len(lines) > 5
    assert max(np.ptp(np.linalg.norm(x, axis=1)) for x in lines) < 5e-3


@settings(max_examples=10)
@given(st.integers(0, 2), st.sampled_from([0, 0.5, 1]) | st.floats(0, 1))
def test_any_slice_covers_the_cube_once(axis, at):
    position = jf.Field(space := jf.Space(CUBE, 1, 3), space.positions())
    first = int(axis == 0)
    ax = plot.slice(position, component=first, colorbar=False, **{"xyz"[axis]: at})
    assert painted(ax)[1].sum() == pytest.approx(1)
    assert ax.get_xlabel() == "xyz"[first]
    assert ax.collections[0].get_clim() == pytest.approx((0, 1))
    plt.close(ax.figure)


FOUR, EIGHT = jf.PerCell(np.ones(4)), jf.PerCell(np.ones(8))


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda: plot.field({"a": FOUR, "b": FOUR}, "c", mesh=SQUARE), "'c'. The fields are: a, b"),
        (lambda: plot.field(SQUARE), r"plot\.mesh"),
        (lambda: plot.field(EIGHT, mesh=CUBE), r"plot\.slice"),
        (lambda: plot.field(FOUR, mesh=SQUARE, component=1), "from 0 to 0"),
        (lambda: plot.field(jf.PerCell(np.full(4, np.nan)), mesh=SQUARE), "converge"),
        (lambda: plot.slice(FOUR, mesh=SQUARE), r"plot\.field"),
        (lambda: plot.slice(EIGHT, mesh=CUBE, x=0, y=0), "one of x, y and z"),
        (lambda: plot.slice(EIGHT, mesh=CUBE, y=2), "y = 2 misses the mesh, which spans 0 to 1"),
        (lambda: plot.streamlines(field(SQUARE, 1.0)), "a component for each direction"),
        (lambda: plot.mesh(CUBE, ax=plt.gca()), "projection='3d'"),
    ],
)
def test_mistakes(draw, cause):
    with pytest.raises(ValueError, match=cause):
        draw()

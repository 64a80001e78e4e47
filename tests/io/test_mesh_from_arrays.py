import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial import ConvexHull, Delaunay
from support import DATA

import jaxfem as jf
from jaxfem._basis.polynomials import lattice, tensor_values

HOUSE = [(0, 0), (1, 0), (1, 1), (0, 1), (0.5, 2)]
QUAD, ROOF = [0, 1, 2, 3], [3, 2, 4]
CUBE = [(x, y, z) for z in (0, 1) for x, y in HOUSE[:4]]


def sizes(mesh):
    return {name: len(faces) for name, faces in mesh._topology.boundaries.items()}


@pytest.mark.parametrize(
    "cells",
    [[QUAD, ROOF], (np.array([QUAD]), jnp.array([ROOF[::-1]])), {"quad": [QUAD], "triangle": ROOF}],
    ids=["rows", "arrays", "names"],
)
@pytest.mark.parametrize("points", [HOUSE, np.c_[HOUSE, np.full(5, -3)]], ids=["2D", "constant z"])
def test_mixed_cells(points, cells):
    mesh = jf.mesh_from_arrays(points, cells, {"floor": [[1, 0]], "roof": [[2, 4], [4, 3], [3, 4]]})
    assert (mesh.dim, mesh.num_cells, sizes(mesh)) == (2, 7, {"floor": 2, "roof": 4})
    assert_allclose([mesh.volume(), mesh.area("roof")], [1.5, 5**0.5])


def test_lines():
    mesh = jf.mesh_from_arrays([0, 3, 1], [[0, 2], [1, 2]], {"left": 0, "both": [0, 1]})
    assert mesh.nodes.tolist() == [[[0], [1]], [[1], [3]]]
    assert sizes(mesh) == {"left": 1, "both": 2}


def test_a_curved_triangle():
    points = [(0, 0), (1, 0), (0, 1), (0.5, -0.1), (0.5, 0.5), (0, 0.5)]
    mesh = jf.mesh_from_arrays(points, [range(6)], {"arc": [[0, 1]]})
    assert_allclose(mesh.volume(), 0.5 + 2 / 3 * 0.1)
    assert sizes(mesh) == {"arc": 2}


@given(st.integers(0, 2**32), st.sampled_from([2, 3]))
def test_simplices_in_any_orientation_fill_their_hull(seed, dim):
    random = np.random.default_rng(seed)
    points = random.uniform(size=(25, dim))
    hull, cells = ConvexHull(points), random.permuted(Delaunay(points).simplices, axis=1)
    mesh = jf.mesh_from_arrays(points, cells, {"hull": hull.simplices})
    xi, x = (2 * lattice(*[2] * dim) - 1) / 3**0.5, np.asarray(mesh.nodes)
    jacobian = np.stack([tensor_values(1, xi, axis) @ x for axis in range(dim)], 3)
    assert_allclose(np.linalg.det(jacobian).sum(), hull.volume)
    assert mesh._topology.faces("hull").tolist() == mesh._topology.outer_faces.tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.transpose(HOUSE), [QUAD]), r"points must have shape \(count, dim\)"),
        (([*HOUSE, (0, np.nan)], [QUAD]), "Point 5 has a coordinate that is NaN"),
        ((HOUSE, []), "cells: It is empty"),
        ((HOUSE, [QUAD, [3, 2, 5]]), "cells: Element 1 uses point 5, .* from 0 to 4"),
        ((HOUSE, [[3, 2, -1]]), "Element 0 uses point -1"),
        ((HOUSE, [[0.5, 1, 2]]), "must be integers"),
        ((HOUSE, [range(5)]), r"Rows of 5 .* \[3, 4, 6, 8, 9\] nodes"),
        ((HOUSE, [ROOF, [0, 1, 3, 2]]), r"Cell 1, .* tangled.*\(1 of 2 cells"),
        ((HOUSE, [QUAD, QUAD, ROOF]), "tangled"),
        ((HOUSE, {"tetra": [QUAD]}), "cells are 3D, but its points only 2D"),
        ((CUBE, {"triangle": [[0, 1, 2], [0, 1, 5]]}), "surface in 3D.*element 1"),
        ((HOUSE, [QUAD, ROOF], {"in": [[0, 1], [2, 3]]}), r"\['in'\] has a row that is no face"),
        ((HOUSE, [QUAD], {"points": np.arange(3)}), "Rows of 1 indices"),
        ((CUBE, [range(8)], {"half": [[0, 1, 2]]}), "no face"),
        ((HOUSE, [QUAD], {"none": []}), r"\['none'\]: It is empty"),
    ],
)
def test_faults_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        jf.mesh_from_arrays(*arguments)


def test_faces_that_only_touch_are_joined_on_request():
    arguments = [*HOUSE, (0, 1), (1, 1)], [QUAD, [5, 6, 4]], {"lip": [[2, 3]]}
    with pytest.raises(ValueError, match=r"2 pairs of faces.*weld=True"):
        jf.mesh_from_arrays(*arguments)
    slit, whole = (jf.mesh_from_arrays(*arguments, weld=weld) for weld in (False, True))
    assert (len(slit._topology.outer_faces), sizes(slit)) == (14, {"lip": 2})
    assert (len(whole._topology.outer_faces), sizes(whole)) == (10, {})


def grid(counts, origin, size=1.0):
    """The points and cells of a box."""
    dim, strides = len(counts), np.cumprod([1, *np.add(counts, 1)[:-1]])
    corners = np.array(CUBE)[: 2**dim, :dim] @ strides
    points = origin + lattice(*np.add(counts, 1)) / counts * size
    return points, (lattice(*counts) @ strides)[:, None] + corners


@given(
    st.data(), st.sampled_from([2, 3]), st.sampled_from([1e-6, 1, 1e3]), st.sampled_from([0, 0.3])
)
def test_blocks_that_meet_along_parts_of_faces_are_refused(data, dim, scale, shift):
    counts = [data.draw(st.tuples(*[st.integers(1, 4)] * dim)) for _ in range(2)]
    conforming = counts[0][1:] == counts[1][1:] and not shift
    shift = shift / counts[1][1]
    (x, first), (y, second) = grid(counts[0], 0), grid(counts[1], np.array([1, shift, 0])[:dim])
    cells = [first, second + len(x)]
    with pytest.raises(ValueError, match="weld=True" if conforming else "hanging"):
        jf.mesh_from_arrays(scale * np.r_[x, y], cells)
    assert jf.mesh_from_arrays(scale * np.r_[x, y], cells, weld=False).dim == dim
    assert jf.mesh_from_arrays(scale * np.r_[x, y + 0.01 * np.eye(dim)[0]], cells).dim == dim


def test_a_face_without_area_does_no_harm():
    points = [(0, 0), (1, 0), (0, 1), (0, 1), (-1, 0), (0, 1)]
    assert jf.mesh_from_arrays(points, [[0, 1, 2, 3], [4, 0, 3, 5]]).num_cells == 2


def test_rings_that_meet_with_different_polygons_are_refused():
    (x, first), (y, second) = grid((1, 7), np.array([1, 0])), grid((1, 9), np.array([2, 0]))
    radius, angle = np.r_[x, y].T
    points = radius[:, None] * np.c_[np.cos(3 * angle), np.sin(3 * angle)]
    with pytest.raises(ValueError, match="hanging"):
        jf.mesh_from_arrays(points, [first, second + len(x)], weld=True)


@pytest.mark.parametrize("name", ["tri_quad_2_partitioned", "prism_hex_4_binary"])
def test_periodic_sides_share_their_nodes(name):
    path = DATA / f"slab_{name}.msh"
    apart, mesh = jf.read_mesh(path), jf.read_mesh(path, periodic=[("right", "left")])
    assert sizes(mesh) == {"7": sizes(apart)["7"] - 2 * sizes(apart)["left"]}
    numbers, x = mesh._topology.forest.levels[0].number(mesh.degree), np.asarray(mesh.nodes)
    wave = np.cos(np.pi * x[..., 0]) + (x[..., 1:] ** 2) @ np.arange(1, mesh.dim)
    shared = np.empty(numbers.max() + 1)
    shared[numbers] = wave
    assert_allclose(shared[numbers], wave, atol=1e-12)


def test_periodic_axes_give_what_box_does():
    points, first = lattice(4, 3) / [3, 2], lattice(3, 2) @ [1, 4]
    mesh = jf.mesh_from_arrays(points, first[:, None] + [0, 1, 5, 4], periodic=[0, 1])
    refined = [
        each.refine(lambda x: x.sum() < 0.5) for each in (mesh, jf.box((3, 2), periodic=[0, 1]))
    ]
    assert len(mesh._topology.outer_faces) == 0
    assert_allclose(*(jf.Space(each, 2).positions() for each in refined), atol=1e-15)


@pytest.mark.parametrize(
    ("periodic", "message"),
    [
        (True, "periodic must list axes"),
        (("floor", "roof"), "pairs of boundary names"),
        ([2], r"axes among \[0, 1\]"),
        ([1], "they have 2 and 0 faces"),
        ([("floor", "roof")], "face near .* has no partner"),
        ([("floor", "top")], "Unknown boundary 'top'"),
    ],
)
def test_periodic_sides_must_match(periodic, message):
    with pytest.raises(ValueError, match=message):
        jf.mesh_from_arrays(
            HOUSE, [QUAD, ROOF], {"floor": [[0, 1]], "roof": [[2, 4]]}, periodic=periodic
        )


@pytest.mark.parametrize("cell", [QUAD, QUAD[::-1]])
@pytest.mark.parametrize("face", [[0, 1], [1, 0]])
def test_normals_point_outward_however_a_distorted_cell_and_its_face_are_listed(cell, face):
    mesh = jf.mesh_from_arrays([(0, 0), (4, 3), (3.9, 3.1), (0, 0.01)], [cell], {"side": [face]})
    normal = {"side": lambda u, x, normal, _: normal * x[0]}
    op = jf.Operator(jf.Space(mesh, 1, 2), lambda *_: (0, 0), boundary=normal)
    assert_allclose(op(None).sum(0), [6, -8])

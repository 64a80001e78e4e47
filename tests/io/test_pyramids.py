import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DATA, assert_close, measures

import jaxfem as jf
from jaxfem._basis.polynomials import lattice

CORNERS = np.array([(x, y, z) for z in (0, 1) for x, y in [(0, 0), (1, 0), (1, 1), (0, 1)]])
SIDES = np.array(
    [list(map(int, side)) for side in ["0374", "1265", "0154", "3267", "0123", "4567"]]
)


def box_of_cubes(shape, warp, random):
    """Its points, its hexahedra and its outer faces, with the points numbered at random."""
    index, strides = lattice(*np.add(shape, 1)), np.cumprod([1, shape[0] + 1, shape[1] + 1])
    order = random.permutation(len(index))
    cubes = np.argsort(order)[(lattice(*shape)[:, None] + CORNERS) @ strides]
    faces = cubes[:, SIDES].reshape(-1, 4)
    _, first, counts = np.unique(np.sort(faces), axis=0, return_index=True, return_counts=True)
    points = index[order] + random.uniform(-warp, warp, index.shape)
    return points, cubes, faces[first[counts == 1]]


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.sampled_from([0, 0.1]), st.sampled_from([1, 1e-3]))
def test_pyramids_among_other_cells_keep_the_volume_and_conform(seed, warp, thickness):
    random = np.random.default_rng(seed)
    points, cubes, skin = box_of_cubes((3, 2, 3), warp, random)
    points = points * [1, 1, thickness]
    volume = measures(jf.mesh_from_arrays(points, cubes))["volume"]
    # The middle column of one row becomes prisms, and some other cubes six pyramids each.
    column = np.isin(np.arange(18), [1, 7, 13]) & (random.random() < 0.5) & (warp == 0)
    burst = ~column & (random.random(18) < 0.1) | (np.arange(18) == 3)
    tops = len(points) + np.arange(burst.sum()).repeat(6)
    cells = {
        "hexahedron": cubes[~column & ~burst],
        "wedge": cubes[column][:, [0, 1, 2, 4, 5, 6, 0, 2, 3, 4, 6, 7]].reshape(-1, 6),
        "pyramid": np.c_[cubes[burst][:, SIDES].reshape(-1, 4), tops],
    }
    ends = [cubes[1, :4], cubes[13, 4:]] if column.any() else []
    faces = [face for face in skin if not any(set(face) == set(end) for end in ends)]
    faces += [end[corners] for end in ends for corners in ([0, 1, 2], [0, 2, 3])]
    mesh = jf.mesh_from_arrays(np.r_[points, points[cubes[burst]].mean(1)], cells, {"skin": faces})
    assert measures(mesh)["volume"] == pytest.approx(volume, 1e-9)
    assert mesh._topology.faces("skin").tolist() == mesh._topology.outer_faces.tolist()


def test_only_the_hexahedra_under_a_pyramid_are_cut():
    points, cubes, _ = box_of_cubes((2, 1, 3), 0, np.random.default_rng(0))
    mesh = jf.mesh_from_arrays([*points, (0.5, 0.5, 4)], [cubes, [*cubes[4, 4:], len(points)]])
    assert mesh.num_cells == 3 * 8 + 3 * 4 * 6 + 4 * 4
    assert measures(mesh)["volume"] == pytest.approx(6 + 1 / 3)


def test_a_curved_pyramid_keeps_a_quadratic_shape():
    corners = np.array([*CORNERS[:4], (0.5, 0.5, 1)])
    edges = np.array(
        [list(map(int, edge)) for edge in ["01", "12", "23", "30", "04", "14", "24", "34"]]
    )
    points = np.r_[corners, corners[edges].mean(1)]
    points[:, 0] *= 1 + points[:, 2]
    assert measures(jf.mesh_from_arrays(points, [range(13)]))["volume"] == pytest.approx(5 / 12)


@pytest.mark.slow
@pytest.mark.unoptimised
def test_a_mesh_with_pyramids_passes_the_patch_test():
    mesh = jf.read_mesh(DATA / "meshes" / "hex_pyramid_tet.msh").name_boundary(
        "all", lambda x: True
    )
    space, plane = jf.Space(mesh, 2), lambda x: x[0] - 2 * x[1] + 3 * x[2]
    solution = jf.solve(jf.Helmholtz(space), dirichlet={"all": plane})
    assert_close(solution.value, space.interpolate(plane), 1e-9)

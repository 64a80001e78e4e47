"""Gmsh wrote each `slab` file: the box [0, 2] × [0, 1] (× [0, 1]), then sheared by a polynomial."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import DATA

import jaxfem as jf
from jaxfem._basis.polynomials import lattice, nodes, tensor_values
from jaxfem._mesh import connectivity
from jaxfem._mesh.forest import side_nodes


def unshear(points, order):
    x, y, z = np.moveaxis(np.pad(points, [(0, 0), (0, 0), (0, 3 - points.shape[2])]), 2, 0)
    y = y - 0.1 * z**order
    return np.stack([x - 0.1 * (y + z / 2) ** order, y, z], 2)[..., : points.shape[2]]


@pytest.mark.parametrize(
    ("name", "order", "cells", "outer", "left"),
    [
        ("tri_quad_4.msh", 4, 10, 12, 2),
        ("tri_quad_3_v22.msh", 3, 10, 12, 2),
        ("tri_quad_2_partitioned.msh", 2, 40, 24, 4),  # also periodic, incomplete and SaveAll
        ("tri_quad_2.inp", 2, 10, 12, 2),
        ("tet_4_binary_v22.msh", 4, 48, 60, 6),
        ("tet_2.vtk", 2, 48, 60, 0),
        ("prism_hex_4_binary.msh", 4, 20, 44, 4),
        ("prism_hex_2_incomplete.msh", 2, 20, 44, 4),
        ("prism_hex_2.vtk", 2, 20, 44, 0),
    ],
)
def test_pieces_keep_their_curvature_and_names(name, order, cells, outer, left):
    mesh = jf.read_mesh(DATA / f"slab_{name}")
    dim, topology, x = mesh.dim, mesh._topology, unshear(np.asarray(mesh.nodes), order)
    assert (mesh.degree, mesh.num_cells, len(topology.outer_faces)) == (order, cells, outer)

    index = lattice(*[order + 1] * dim)
    straight = tensor_values(1, np.array(nodes(order))[index]) @ x[:, (index % order == 0).all(1)]
    assert_allclose(x, straight, atol=1e-12)
    xi = (2 * lattice(*[2] * dim) - 1) / 3**0.5
    jacobian = np.stack([tensor_values(order, xi, axis) @ x for axis in range(dim)], 3)
    assert_allclose(np.linalg.det(jacobian).sum(), 2, 1e-12)

    numbers = topology.forest.levels[0].number(order)
    shared = np.empty((numbers.max() + 1, dim))
    shared[numbers] = x
    assert_allclose(shared[numbers], x, atol=1e-12)

    whole = "PhysicalLine7" if name.endswith("inp") else "7"
    assert topology.faces(whole).tolist() == topology.outer_faces.tolist()
    if left:
        cell, side = np.divmod(topology.faces("left"), 2 * dim)
        assert len(cell) == left
        assert_allclose(x[cell][side_nodes(dim, order)[side]][:, 0], 0, atol=1e-12)


@given(st.integers(0, 2**32), st.integers(1, 4), st.booleans())
def test_rows_are_told_apart_even_if_their_hashes_clash(seed, width, clash):
    rows = np.random.default_rng(seed).integers(5, size=(40, width))
    keys = [sorted(row) for row in rows.tolist()]
    with pytest.MonkeyPatch.context() as patch:
        if clash:
            patch.setattr(connectivity, "_hashes", lambda columns: columns[0] << 20)
        found = connectivity.first_alike(rows[:15], rows[15:])
    assert np.concatenate(found).tolist() == [keys.index(key) for key in keys]

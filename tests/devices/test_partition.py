"""Parts, and the tables that index arrays split into them."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from support import DATA, assert_close, scrambled, with_hanging_nodes

import jaxfem as jf
from jaxfem._devices import Devices
from jaxfem._mesh.numbering import number_nodes
from jaxfem._mesh.partition import _parts
from jaxfem._space.lookup import Lookup

MESHES = {
    "box": lambda: jf.box((17, 13, 11)),
    "refined": lambda: jf.box((1, 1)).refine().refine().refine().refine().refine(),
    "shuffled": lambda: scrambled((31, 29), jitter=0.2),
    "hanging": lambda: with_hanging_nodes(scrambled((25, 25))),
    "imported": lambda: jf.read_mesh(DATA / "dfg_quad9.msh"),
}


def incidence(mesh):
    vertices = number_nodes(mesh._topology.forest, 1).cell_nodes
    cells = np.arange(len(vertices)).repeat(vertices.shape[1])
    return sparse.csr_array((np.ones(vertices.size), (cells, vertices.ravel())))


@pytest.mark.parametrize("name", MESHES)
def test_parts_are_balanced_and_compact(name):
    mesh = MESHES[name]()
    touching = incidence(mesh)
    for count in 2, 3, 8, 13:
        parts = _parts(mesh._topology.forest, count)
        assert np.ptp(np.bincount(parts, minlength=count)) <= 1
        used = np.array([touching[parts == part].sum(0) > 0 for part in range(count)])
        side = (mesh.num_cells / count) ** (1 / mesh.dim)
        cube = (side + 1) ** mesh.dim - (side - 1) ** mesh.dim
        assert (used & (used.sum(0) > 1)).sum(1).max() < 1.5 * cube


def test_a_long_mesh_is_cut_across_whatever_its_units():
    mesh = jf.pipe(1.0, 40.0)
    parts, z = _parts(mesh._topology.forest, 4), np.asarray(mesh.centres())[:, 2]
    assert max(np.ptp(z[parts == part]) for part in range(4)) < 12
    for part in range(4):
        own = incidence(mesh)[parts == part]
        assert connected_components(own @ own.T)[0] == 1


@settings(max_examples=6)
@given(st.sampled_from([2, 3, 8]), st.integers(1, 4), st.integers(1, 5), st.integers(0, 99))
def test_a_lookup_indexes_and_sums_as_numpy_does(count, width, rows, seed):
    devices, random = Devices.of(jax.devices("cpu")[:count]), np.random.default_rng(seed)
    size = count * width
    table = random.integers(0, size + 1, (count * rows, 2))  # `size` is out of range
    u, values = random.normal(size=(size, 3)), random.normal(size=(*table.shape, 3))
    use = lambda t, u, values: (t.take(u, mode="fill", fill_value=0), t.add(values), t.indices())
    results = jax.jit(use)(*devices.split((Lookup.of(table, size, devices), u, values)))
    sums = np.zeros((size + 1, 3))
    np.add.at(sums, table, values)
    assert_close(results, (np.r_[u, np.zeros((1, 3))][table], sums[:-1], table), 1e-15)


def test_each_device_holds_only_its_share(devices):
    mesh = with_hanging_nodes(scrambled((7, 5)))
    op = jf.Helmholtz(jf.Space(mesh, 2, devices=devices(3)))
    arrays = [leaf for leaf in jax.tree.leaves(op) if leaf.ndim]
    assert all(3 * each.addressable_shards[0].data.size == each.size for each in arrays)
    assert op.space.mesh.num_cells == mesh.num_cells and op.space.mesh._num_rows > mesh.num_cells


def test_a_split_mesh_acts_as_the_whole_one(devices):
    mesh = jf.box((5, 2))
    split = jf.Space(mesh, 1, devices=devices(3)).mesh

    def use(mesh):
        mesh = mesh.refine(lambda x: x[0] < 0.3).transform(lambda x: x * (1 + x[0]))
        mesh = mesh.name_boundary("corner", lambda x: x.sum() < 0.5)
        return mesh, (mesh.centres(), mesh.volume(), mesh.area("corner"), mesh.locate([[1, 1]])._xi)

    changed, results = use(split)
    assert changed._devices == split._devices == jf.Space(changed, 2)._devices
    assert_close(results, use(mesh)[1], 1e-14)


def test_mistakes_are_named(devices):
    mesh = jf.box((2, 2))
    for wrong in 2, [], jax.devices()[0], ["cpu"]:
        with pytest.raises(TypeError, match=r"such as jax.devices\(\)"):
            jf.Space(mesh, 1, devices=wrong)
    with pytest.raises(ValueError, match="distinct"):
        jf.Space(mesh, 1, devices=devices(1) * 2)
    with pytest.raises(ValueError, match="4 cells cannot be split between 8 devices"):
        jf.Space(mesh, 1, devices=devices(8))
    whole, split = jf.Space(mesh, 1), jf.Space(mesh, 1, devices=devices(2))
    with pytest.raises(ValueError, match="same devices"):
        jf.Operator((whole, split), lambda u, du, x, _: (u, du))
    with pytest.raises(ValueError, match="same devices"):
        jf.Helmholtz(split, jf.Field(whole, np.ones(whole.shape)))(None)


def test_a_split_field_is_drawn_as_the_whole_one(devices):
    def colours(devices):
        space = jf.Space(jf.box((5, 2)), 2, devices=devices)
        field = jf.Field(space, space.interpolate(lambda x: x[0] - x[1] ** 2))
        return jf.plot.field(field, ax=Figure().subplots()).collections[0].get_array().data

    assert_close(colours(devices(3)), colours(None), 1e-14)

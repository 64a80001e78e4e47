import re
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import reading_content

import jaxfem as jf

DATA = Path(__file__).parents[1] / "data"

# Two unit squares at z = 5, the second clockwise, with gaps in the tags and an unused node.
SQUARES = """$MeshFormat
4.1 0 8
$EndMeshFormat
$PhysicalNames
3
1 1 "Einlaß <$>"
1 2 "Einlaß <$>"
2 3 "fluid"
$EndPhysicalNames
$Entities
0 2 1 0
1 0 0 5 0 1 5 2 1 3 0
2 0 0 5 2 0 5 1 -2 0
1 0 0 5 2 1 5 1 3 0
$EndEntities
$Nodes
1 7 1 900
2 1 0 7
900 2 3 4 5 6 1
0 0 5
1 0 5
2 0 5
0 1 5
1 1 5
2 1 5
7 7 7
$EndNodes
$Elements
3 5 1 12
1 1 1 1
1 900 4
1 2 1 2
2 900 2
3 3 2
2 1 3 2
11 900 2 5 4
12 2 5 6 3
$EndElements
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    return reading_content(jf.read_mesh, tmp_path_factory.mktemp("files") / "own.msh")


def measures(mesh):
    return {name: float(mesh.area(name)) for name in mesh.boundary_names}


def assert_is_channel(mesh, cells, area):
    assert mesh.num_cells == cells
    assert_allclose(mesh.volume(), area, 1e-11)
    expected = {"inlet": 0.41, "outlet": 0.41, "walls": 4.4, "cylinder": 0.1 * np.pi}
    assert measures(mesh) == pytest.approx(expected, 1e-6)


def test_the_channel():
    assert_is_channel(jf.read_mesh(str(DATA / "dfg_quad9.msh")), 968, 0.894146028320)


def test_the_channel_with_everything_saved(corpus):
    mesh = jf.read_mesh(corpus / "meshes/cylinder/dfg_quad16_saveall.msh")
    assert_is_channel(mesh, 266, 0.894146007032)


@pytest.mark.parametrize(
    ("name", "volume"), [("skfem_disk_quad9_v41", 0.785397594157), ("gridap_cube_hex64_v41", 1)]
)
def test_meshes_of_other_projects(corpus, name, volume):
    mesh = jf.read_mesh(corpus / f"meshes/public/{name}.msh")
    assert_allclose(mesh.volume(), volume, 1e-11)
    assert mesh.boundary_names == ()


@pytest.mark.parametrize(
    ("name", "dim", "order"),
    [("bent_line4", 1, 3), ("bent_quad36", 2, 5), ("bent_hex216_binary", 3, 5)],
)
def test_node_positions(name, dim, order):
    """Each file is Gmsh's unit cell, with its nodes moved by `bend`."""
    bend = lambda x: x + 0.1 * np.roll(x, 1, -1) ** (order - 1) * (1 + x)
    inner = np.polynomial.Legendre.basis(order).deriv().roots()
    lattice = lambda line: np.stack(np.meshgrid(*[line] * dim, indexing="ij")[::-1], -1)
    xi = lattice(np.r_[0, (1 + inner) / 2, 1]).reshape(-1, dim)
    mesh = jf.read_mesh(DATA / f"{name}.msh")
    (nodes,) = np.asarray(mesh.nodes)
    origin, *ends = nodes[[0, *(order * (order + 1) ** np.arange(dim))]].round()
    assert_allclose(nodes, bend(origin + xi @ (ends - origin)), atol=1e-13)
    faces = {name: len(mesh.topology.faces(name)) for name in mesh.boundary_names}
    assert faces == {"left side": 1, "7": 2 * dim}


@pytest.mark.parametrize(
    "text",
    [
        SQUARES,
        "\ufeff" + SQUARES.replace("\n", " \r\n").strip(),
        SQUARES.replace("$Nodes", "$Comments\n$Nodes\n$EndComments\n$Nodes"),
        re.sub(r"(?m)^(\d \d [57])$", r"\1 0.5 0.5", SQUARES).replace("2 1 0 7", "2 1 1 7"),
    ],
    ids=["plain", "windows", "comments", "parametric"],
)
def test_groups_and_harmless_oddities(read, text):
    mesh = read(text)
    assert_allclose(mesh.volume(), 2)
    assert measures(mesh) == pytest.approx({"Einlaß <$>": 3, "3": 1})


def test_big_endian_with_short_sizes(read):
    sections = {
        b"MeshFormat": b"4.1 1 4\n" + struct.pack(">i", 1),
        b"Nodes": struct.pack(">10i6d", 1, 2, 1, 2, 1, 1, 0, 2, 1, 2, 0.5, 0, 0, 3, 0, 0),
        b"Elements": struct.pack(">11i", 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2),
    }
    mesh = read(b"".join(b"$%b\n%b\n$End%b\n" % (n, body, n) for n, body in sections.items()))
    assert mesh.nodes.tolist() == [[[0.5], [3]]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (SQUARES, "", "not a Gmsh mesh"),
        ("4.1 0 8", "3 0 8", "version 3.*MshFileVersion = 4.1"),
        ("2 1 3 2\n", "2 1 2 2\n", "triangles.*SubdivisionAlgorithm"),
        ("2 1 3 2\n", "2 1 16 2\n", "SecondOrderIncomplete"),
        ("2 1 3 2\n", "3 1 7 2\n", "pyramids"),
        ("\n2 1 5\n", "\n2 1 6\n", "surface in 3D.*Physical Volume"),
        ("3\n$EndElements\n", "", r"truncated: its \$Elements"),
        ("2 1 0 7", "2 1 0 7000000000000", r"\$Nodes.*count of 7000000000000"),
        ("2 1 0 7", "2 1 0 -7", "-7 is not a valid count"),
        ("3 5 1 12", "2 5 1 12", "count of 5, but holds 3"),
        ("12 2 5 6 3", "12 2 5 6 3 1", "more than its counts say"),
        ("12 2 5 6 3", "12 2 5 66 3", "element 12 uses node 66"),
        ("12 2 5 6 3", "12 2 5 3 6", "Cell 12, .* is tangled"),
        ("900 2 3 4 5 6 1", "900 2 3 4 5 6 6", "node 6 twice"),
        ("\n2 1 5\n", "\n2 nan 5\n", "node 6 has a coordinate that is NaN"),
        ("\n2 1 5\n", "\n2 1,5 5\n", "not a number"),
        ("Entities", "PartitionedEntities", "Unpartition"),
    ],
    ids=lambda value: value[:20],
)
def test_faults_are_named(read, old, new, message):
    with pytest.raises(ValueError, match=rf"own\.msh: .*{message}"):
        read(SQUARES.replace(old, new))


def test_a_forgotten_surface_group():
    with pytest.raises(
        ValueError, match=r"dfg_no_surface_group\.msh: .*no cells.*Physical Surface"
    ):
        jf.read_mesh(DATA / "dfg_no_surface_group.msh")


@settings(max_examples=300)
@given(
    st.sampled_from([SQUARES.encode(), (DATA / "bent_hex216_binary.msh").read_bytes()]),
    st.integers(0, 2**32),
    st.integers(0, 3),
    st.one_of(st.binary(max_size=3), st.text("0123456789 -.e\n", max_size=3).map(str.encode)),
)
def test_a_damaged_file_gives_a_mesh_or_a_named_error(read, data, seed, length, insert):
    start = np.random.default_rng(seed).integers(len(data))
    try:
        mesh = read(data[:start] + insert + data[start + length :])
    except ValueError as error:
        assert re.search(r"own\.msh: .*Gmsh", str(error))
    else:
        assert mesh.volume() > 0

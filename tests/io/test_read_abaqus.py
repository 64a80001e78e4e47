import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import DATA, measures, reading_content

import jaxfem as jf
from jaxfem._mesh.forest import on_faces

SQUARES = """*Heading
*Node
10, 0., 0.
20, 1., 0.
30, 1., 1.
40, 0., 1.
50, 2., 0.
60, 2., 1.
*Element, type=cpe4rh
1, 10, 20, 30, 40
*Element, type=T2D2, elset=a<b
7, 10, 40
*Element, type=DC2D4, elset=right half
2, 20, 50, 60, 30
*Element, type=T2D2, elset=a<b
8, 50, 60
*Elset, elset=alias
right half
*Nset, nset=floor
10, 20, 50
*Nset, nset=everything, generate
10, 60, 10
"""
RIGHT = {"volume": 2, "a<b": 2, "floor": 2}
ASSEMBLY = f"""*Part, name=P
{SQUARES}*Surface, name=end
2, S2
*End Part
*Part, name=unused
*Node
1, 9, 9
*End Part
*Assembly, name=A
*Instance, name=one, part=p
*End Instance
*Instance, name="No. 2", part=p
0, 1
*End Instance
*Node
10, 7, 7, 7
*Element, type=MASS, elset=weight
1, one.10
*Elset, elset=_lid_S3, internal, instance="No. 2", generate
1, 2, 1
*Surface, type=ELEMENT, name=lid
_lid_S3, S3
*Nset, nset=inlet
one.10, ONE.40
*Surface, name=both, combine=union
lid, one.end
*End Assembly
*Step
*Node Output
U,
*End Step
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    return reading_content(jf.read_mesh, tmp_path_factory.mktemp("files") / "Part.INP")


@pytest.mark.parametrize(
    ("name", "areas"),
    [
        ("comment_among_cells", {"inlet": 0.5}),
        ("comment_in_set", {"walls": 4.5}),
        ("elset_of_sets", {"bottom": 3, "top": 3, "walls": 6}),
        ("elset_twice", {"walls": 6}),
        ("faces_elsewhere", {"inlet": 0.5}),
        ("generate_no_step", {"bottom": 3}),
        ("generate_two_lines", {"walls": 5}),
        ("nset_of_sets", {"left": 0.5, "right": 0.5, "ends": 1}),
        ("nset_twice", {"bottom": 3}),
        ("polar_nodes", {"inner": 4 * np.sin(np.pi / 12)}),
        ("sets_elsewhere", {"inlet": 0.5, "bottom": 3}),
        ("surface", {"inlet": 0.5, "walls": 6}),
    ],
)
def test_measures(name, areas):
    mesh = jf.read_mesh(DATA / "meshes" / f"abaqus_{name}.inp")
    assert measures(mesh) == pytest.approx({"volume": 1.5, **areas})


def test_instances_are_shifted_and_then_turned():
    mesh = jf.read_mesh(DATA / "meshes" / "abaqus_two_placed_copies.inp")
    assert measures(mesh) == pytest.approx({"volume": 3, "inlet": 0.5, "floor": 3})
    along = np.arange(3) + 0.5
    expected = np.r_[np.c_[along, [2.25] * 3], np.c_[[4.75] * 3, along]]
    assert_allclose(np.mean(np.asarray(mesh.nodes), 1), expected)


def test_an_assembly(tmp_path):
    (path := tmp_path / "job.inp").write_text(ASSEMBLY)
    with pytest.raises(ValueError, match="weld=True"):
        jf.read_mesh(path)
    expected = {"volume": 4, "a<b": 4, "one.a<b": 2, "No. 2.a<b": 2, "floor": 2, "one.floor": 2}
    expected |= {"end": 2, "one.end": 1, "No. 2.end": 1, "lid": 2, "inlet": 1, "both": 3}
    expected |= {"one.everything": 4, "No. 2.everything": 4}
    assert measures(jf.read_mesh(path, weld=True)) == pytest.approx(expected)


@given(st.data())
def test_layout_does_not_matter(read, data):
    changes = [
        lambda text: text.replace("\n", "\n** a comment, *Node\n\n"),
        lambda text: text.replace(", ", " ,\t"),
        lambda text: re.sub(r"(?m)^\*\w+", lambda word: word[0].upper(), text),
        lambda text: re.sub(r"(?m)(\d)$", r"\1,", text),
        lambda text: text.replace(", elset=", ",\n elset="),
        lambda text: text.replace("2, 20, 50,", "2, 20, 50,\n"),
        lambda text: text.replace("50, 2., 0.", "*Node\n50, 0.2D1"),
        lambda text: text.replace("\nright half", '\n"RIGHT half"'),
        lambda text: text.replace("\n", "\r\n"),
    ]
    text = SQUARES
    for change in data.draw(st.lists(st.sampled_from(changes), unique=True)):
        text = change(text)
    assert measures(read("\ufeff" + text)) == pytest.approx(RIGHT)


@pytest.mark.parametrize(
    ("lines", "areas"),
    [
        ("*Surface, name=s\nalias,", {"s": 3}),
        ("*Surface, name=s, type=node\nfloor, 1.\n60,", {"s": 3}),
        ("*Surface, name=s\na<b, SPOS", {"s": 2}),
        ("*Surface, name=floor\n1, S1", {"floor": 1}),
        ("*Nset, nset=s, elset=alias", {"s": 3}),
        ("*Nset, nset=s, generate\n50, 999999999", {"s": 1}),
        ("*Surface, name=rigid, type=segments\nSTART, 0, 0", {}),
    ],
)
def test_kinds_of_surface(read, lines, areas):
    assert measures(read(SQUARES + lines)) == pytest.approx(RIGHT | areas)


@pytest.mark.parametrize(
    ("kind", "corners", "planes"),
    [
        ("C3D8R", "000 100 110 010 001 101 111 011", "z0 z1 y0 x1 y1 x0"),
        ("C3D6", "000 100 010 001 101 011", "z0 z1 y0 - x0"),
        ("C3D4H", "000 100 010 001", "z0 y0 - x0"),
        ("C3D5", "000 100 110 010 001", "z0 y0 - - x0"),
    ],
)
def test_the_numbers_of_faces(read, kind, corners, planes):
    nodes = [f"{i}, {', '.join(x)}" for i, x in enumerate(corners.split(), 1)]
    cell = ", ".join(map(str, [1, *range(1, len(nodes) + 1)]))
    faces = [f"*Surface, name={p}\n1, S{i}" for i, p in enumerate(planes.split(), 1) if p != "-"]
    mesh = read("\n".join(["*Node", *nodes, f"*Element, type={kind}", cell, *faces]))
    assert set(mesh.boundary_names) == set(planes.split()) - {"-"}
    for name, own in mesh._topology.boundaries.items():
        x = on_faces(np.asarray(mesh.nodes), own, 3, 1)
        assert_allclose(x[..., "xyz".index(name[0])], int(name[1]), atol=1e-14)


def test_a_local_system(read):
    mesh = read("*System\n5, 0, 0, 5, 2, 0\n" + SQUARES)
    assert_allclose(np.mean(np.asarray(mesh.nodes), 1), [[4.5, 0.5], [4.5, 1.5]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SQUARES + "*Include, input=gone.inc", r"\*INCLUDE file gone.inc is missing"),
        (SQUARES + "*Include, input=Part.INP", "includes itself"),
        (SQUARES + "*Elgen\n1, 5", r"\*ELGEN"),
        (SQUARES + "*Node\n10, 5, 5", "node 10 twice"),
        (SQUARES + "*Node\n70, <width>, 5", r"bad number in \*NODE.*width"),
        (SQUARES + "*Nset, nset=s\nnobody", "refers to nobody"),
        (SQUARES + "*Surface, name=s\n1, S5", "S5, which element 1 lacks"),
        (SQUARES.replace("60, 30", "60, 31"), "uses node 31"),
        (SQUARES.replace("cpe4rh", "U1"), "Element 1 has type U1"),
        (SQUARES[: SQUARES.index(", 60, 30")], "Element 2 does not have the 4 nodes"),
        (SQUARES[: SQUARES.index("*Element, type=T2D2")], "may be truncated"),
        (ASSEMBLY[: ASSEMBLY.index('*Instance, name="')], "truncated"),
        (ASSEMBLY[: ASSEMBLY.index("*Assembly")], r"no \*INSTANCE"),
    ],
    ids=lambda value: value[-12:],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(ValueError, match=rf"Part\.INP: .*{message}"):
        read(text)

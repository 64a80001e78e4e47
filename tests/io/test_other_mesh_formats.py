import re

import meshio
import numpy as np
import pytest
from support import DATA, reading_content

import jaxfem as jf

SQUARE = [(0.0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)]
TRIANGLES = meshio.Mesh(SQUARE, [("triangle", np.array([[0, 1, 2], [0, 2, 3]], np.int32))])
TETRAHEDRA = meshio.Mesh([*SQUARE, (0, 0, 1)], [("tetra", [[0, 1, 2, 4], [0, 2, 3, 4]])])

ABAQUS = """*Heading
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


def faces(mesh):
    return {name: sides.tolist() for name, sides in mesh._topology.boundaries.items()}


def test_abaqus_sets_become_boundaries(tmp_path):
    read = reading_content(jf.read_mesh, tmp_path / "Part.INP")
    expected = {"a<b": [0, 5], "floor": [2, 6]}
    assert faces(read(ABAQUS)) == faces(read("\ufeff" + ABAQUS.replace("\n", "\r\n"))) == expected
    with pytest.raises(ValueError, match=r"Part\.INP: .*several \*NODE sections"):
        read(ABAQUS + "*Node\n70, 5., 5.\n")
    with pytest.warns(UserWarning, match="may be truncated"):
        read(ABAQUS[: ABAQUS.index("*Element, type=T2D2")])


@pytest.mark.parametrize(
    ("arrays", "names"),
    [(["id"], ["4"]), (["a", "b"], ["a 4", "b 4"]), (["gmsh:physical", "b"], ["4"])],
)
def test_integer_data_on_faces_become_boundaries(tmp_path, arrays, names):
    cells = [("line", [[0, 1], [1, 2]]), ("quad", [[0, 1, 2, 3]])]
    data = {name: [[4, 0], [4]] for name in arrays} | {"speed": [[1.0, 2.0], [3.0]]}
    meshio.Mesh(SQUARE, cells, cell_data=data).write(tmp_path / "own.vtu")
    assert faces(jf.read_mesh(tmp_path / "own.vtu")) == {name: [2] for name in names}


@pytest.mark.parametrize(
    "suffix",
    [
        "vtk",
        "vtu",
        "mesh",
        "vol",
        "avs",
        "xml",
        "su2",
        "mdpa",
        "bdf",
        "dat",
        "ele",
        "msh",
        "off",
        "ply",
    ],
)
def test_a_truncated_file_is_refused_quietly(tmp_path, capsys, suffix):
    path, plane = tmp_path / f"own.{suffix}", suffix in ("off", "ply")
    (TRIANGLES if plane else TETRAHEDRA).write(path)  # as meshio has it, msh is ANSYS's format
    assert jf.read_mesh(path).num_cells == (6 if plane else 8)
    data, _ = path.read_bytes(), capsys.readouterr()
    for length in range(0, 2 * len(data) // 3, 7):
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match=rf"own\.{suffix}: "):
            jf.read_mesh(path)
    assert capsys.readouterr() == ("", "")


def test_polygons_of_three_or_four_corners(tmp_path):
    points, path = [*SQUARE, (0.5, 2, 0)], tmp_path / "own.vtu"
    meshio.Mesh(points, [("polygon", [[0, 1, 2, 3]]), ("polygon", [[3, 2, 4]])]).write(path)
    assert jf.read_mesh(path).num_cells == 7
    meshio.Mesh(points, [("polygon", [[0, 1, 2, 4, 3]])]).write(path)
    with pytest.raises(ValueError, match="Element 0 has type polygon"):
        jf.read_mesh(path)


def test_cells_that_meshio_would_drop_are_missed(tmp_path):
    path = tmp_path / "own.vtu"
    TRIANGLES.write(path, binary=False)
    text, read = path.read_text(), reading_content(jf.read_mesh, path)
    with pytest.raises(ValueError, match="Only 2 of its 4 cells"):
        read(re.sub(r"(?s)<Piece.*</Piece>", r"\g<0>\g<0>", text))
    with pytest.raises(ValueError, match="Only 1 of its 2 cells"):
        read(text.replace("\n5\n5\n", "\n5\n6\n"))


def test_faults_are_named(tmp_path):
    path, points = tmp_path / "own.vtk", TETRAHEDRA.points
    meshio.Mesh(points, [*TETRAHEDRA.cells, ("pyramid", [range(5)])]).write(path)
    with pytest.raises(ValueError, match=r"own\.vtk: Element 2 is a pyramid"):
        jf.read_mesh(path)
    path.write_bytes(path.read_bytes().replace(b"POINTS 5", b"POINTS 5000000000000000"))
    with pytest.raises(ValueError, match=r"own\.vtk: It cannot be read as vtk"):
        jf.read_mesh(path)


def test_a_gmsh_file_is_known_by_its_content(tmp_path):
    read = reading_content(jf.read_mesh, tmp_path / "own.dat")
    assert read((DATA / "slab_tri_quad_4.msh").read_bytes()).num_cells == 10
    with pytest.raises(FileNotFoundError, match=r"missing\.vtu"):
        jf.read_mesh(tmp_path / "missing.vtu")

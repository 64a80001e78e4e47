import re

import meshio
import numpy as np
import pytest
from support import DATA, reading_content

import jaxfem as jf

SQUARE = [(0.0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)]
TRIANGLES = meshio.Mesh(SQUARE, [("triangle", np.array([[0, 1, 2], [0, 2, 3]], np.int32))])
TETRAHEDRA = meshio.Mesh([*SQUARE, (0, 0, 1)], [("tetra", [[0, 1, 2, 4], [0, 2, 3, 4]])])


def faces(mesh):
    return {name: sides.tolist() for name, sides in mesh._topology.boundaries.items()}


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


def test_no_cells_are_dropped(tmp_path):
    path = tmp_path / "own.vtu"
    TRIANGLES.write(path, binary=False)
    text, read = path.read_text(), reading_content(jf.read_mesh, path)
    with pytest.raises(ValueError, match="weld=True"):
        read(re.sub(r"(?s)<Piece.*</Piece>", r"\g<0>\g<0>", text))
    with pytest.raises(ValueError, match="Element 1 has type triangle strip"):
        read(text.replace("\n5\n5\n", "\n5\n6\n"))


def test_faults_are_named(tmp_path):
    path = tmp_path / "own.vtk"
    TETRAHEDRA.write(path)
    path.write_bytes(path.read_bytes().replace(b"POINTS 5", b"POINTS 5000000000000000"))
    with pytest.raises(ValueError, match=r"own\.vtk: It is truncated"):
        jf.read_mesh(path)


def test_a_gmsh_file_is_known_by_its_content(tmp_path):
    read = reading_content(jf.read_mesh, tmp_path / "own.dat")
    assert read((DATA / "slab_tri_quad_4.msh").read_bytes()).num_cells == 10
    with pytest.raises(FileNotFoundError, match=r"missing\.vtu"):
        jf.read_mesh(tmp_path / "missing.vtu")

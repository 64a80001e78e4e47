"""Files as other programs save them. Gmsh wrote the `layers` files, on the base [0, 2] × [0, 1]."""

import contextlib
import importlib.util

import meshio
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import DATA, measures, reading_content
from vtkmodules import vtkIOLegacy, vtkIOXML
from vtkmodules.vtkFiltersSources import vtkCellTypeSource
from vtkmodules.vtkIOParallelXML import vtkXMLPUnstructuredGridWriter

import jaxfem as jf

FILES = DATA / "meshes"
WITH_H5PY = pytest.mark.skipif(not importlib.util.find_spec("h5py"), reason="needs h5py")


@pytest.mark.parametrize(
    ("name", "volume", "areas"),
    [
        ("exodus_side_sets.e", 1.5, {"inlet": 0.5, "walls": 6}),
        ("exodus_tetra4.e", 1.5, {}),
        ("gmsh_export.bdf", 1, {"1": 2, "2": 0.5, "3": 2, "4": 0.5}),
        ("hex_pyramid_tet.msh", 1.28166666667, {"inlet": 1, "slope": 0.390512483795}),
        ("own_output_as_legacy.vtk", 1, {"inlet": 0.5, "floor": 2}),
        ("resaved_legacy_51.vtk", 2, {"1": 0.8}),
        ("resaved_version_23.vtu", 8 / 3, {}),
        ("su2_marker_names.su2", 1.5, {"inlet": 0.5, "lower_wall": 3}),
        ("layers_2.inp", 1, {"floor": 2, "rest": 5}),
        ("layers_2.bdf", 1, {"1": 2, "2": 5}),
        ("layers_pyramid_1.su2", 3, {"floor": 2, "rest": 11}),
        ("layers_pyramid_2.msh", 3, {"floor": 2, "rest": 11}),
        ("layers_pyramid_2_incomplete.inp", 3, {"floor": 2, "rest": 11}),
        ("layers_pyramid_2_incomplete.bdf", 3, {"1": 2, "2": 11}),
        ("layers_pyramid_2_incomplete.vtk", 3, {"1": 2, "2": 11}),
        pytest.param("layers_2.med", 1, {"floor": 2, "rest": 5}, marks=WITH_H5PY),
        pytest.param("med_node_groups.med", 1.5, {"inlet": 0.6, "outlet": 0.6}, marks=WITH_H5PY),
    ],
)
def test_measures(name, volume, areas):
    found = measures(jf.read_mesh(FILES / name))
    found = {key: value for key, value in found.items() if not key.startswith("Surface")}
    assert found == pytest.approx({"volume": volume, **areas})


def test_slits_and_hanging_nodes_need_a_choice():
    slit, hanging = FILES / "two_blocks_own_nodes.msh", FILES / "one_cell_meets_two.msh"
    for path, weld, message in (
        (slit, None, "weld"),
        (hanging, None, "hanging"),
        (hanging, True, "hanging"),
    ):
        with pytest.raises(ValueError, match=message):
            jf.read_mesh(path, weld=weld)
    for path, weld, skin in (slit, True, 8), (slit, False, 10), (hanging, False, 14):
        assert measures(jf.read_mesh(path, weld=weld))["skin"] == pytest.approx(skin)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.msh", (FILES / "face_based_2d.msh").read_text(), "Fluent.*CGNS"),
        ("a.cas.h5", "binary", "Fluent"),
        ("a.unv", "    -1\n  2411\n", "UNV.*gmsh FILE -save"),
        ("a.mphtxt", "0 1", "COMSOL.*NASTRAN"),
        ("case.foam", "", "OpenFOAM.*foamToVTK"),
        ("points", "/* */\nFoamFile\n{", "OpenFOAM"),
    ],
    ids=lambda value: value[:10],
)
def test_formats_that_need_converting(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=message):
        reading_content(jf.read_mesh, tmp_path / name)(content)


def test_an_openfoam_case(tmp_path):
    (tmp_path / "constant" / "polyMesh").mkdir(parents=True)
    with pytest.raises(ValueError, match="OpenFOAM"):
        jf.read_mesh(tmp_path)


def save(writer, grid, path, **settings):
    writer.SetInputData(grid)
    writer.SetFileName(str(path))
    for name, value in settings.items():
        getattr(writer, f"Set{name}")(value)
    writer.Write()
    return path


@pytest.mark.slow
def test_our_own_output_as_vtk_saves_it_again(tmp_path):
    mesh = jf.read_mesh(DATA / "bent_hex216_binary.msh")
    jf.write_vtu(tmp_path / "own.vtu", mesh)
    reader = vtkIOXML.vtkXMLUnstructuredGridReader(file_name=str(tmp_path / "own.vtu"))
    reader.Update()
    xml = [
        {"DataMode": mode, "EncodeAppendedData": text, "CompressorType": packer, "HeaderType": bits}
        for mode, text in [(0, 0), (1, 0), (2, 0), (2, 1)]
        for packer, bits in [(0, 32), (0, 64), (1, 32), (3, 64)]
    ]
    legacy = [{"FileVersion": version, "FileType": kind} for version in (42, 51) for kind in (1, 2)]
    for writer, name, choices in [
        (vtkIOXML.vtkXMLUnstructuredGridWriter(block_size=256), "new.vtu", xml),
        (vtkIOLegacy.vtkUnstructuredGridWriter(), "new.vtk", legacy),
    ]:
        for choice in choices:
            found = jf.read_mesh(save(writer, reader.GetOutput(), tmp_path / name, **choice))
            assert_allclose(
                found.nodes, mesh.nodes, atol=1e-5 if choice.get("FileType") == 1 else 1e-13
            )
            np.testing.assert_equal(found._topology.boundaries, mesh._topology.boundaries)


@pytest.mark.parametrize(("kind", "order"), [(14, 1), (26, 2), (27, 2), (69, 3), (71, 2), (73, 2)])
def test_cells_of_vtk(tmp_path, kind, order):
    source = vtkCellTypeSource(cell_type=kind, cell_order=order, blocks_dimensions=(2, 1, 1))
    source.Update()
    path = save(vtkIOXML.vtkXMLUnstructuredGridWriter(), source.GetOutput(), tmp_path / "a.vtu")
    assert measures(jf.read_mesh(path)) == pytest.approx({"volume": 2})


@pytest.mark.parametrize(
    "body",
    [
        "STRUCTURED_POINTS\nDIMENSIONS 3 2 2\nORIGIN 0 0 0\nSPACING 1 1 1.5",
        "RECTILINEAR_GRID\nDIMENSIONS 3 2 1\nX_COORDINATES 3 float\n0 1 3\n"
        "Y_COORDINATES 2 float\n0 1\nZ_COORDINATES 1 float\n0",
        "STRUCTURED_GRID\nDIMENSIONS 2 2 1\nPOINTS 4 float\n0 0 0 3 0 0 0 1 0 3 1 0",
        "POLYDATA\nPOINTS 3 float\n0 0 0 3 0 0 0 2 0\nPOLYGONS 1 4\n3 0 1 2\n"
        "POINT_DATA 3\nVECTORS v float\n0 0 0 0 0 0 0 0 0",
    ],
    ids=lambda body: body.split()[0],
)
def test_other_data_sets_of_vtk(tmp_path, body):
    read = reading_content(jf.read_mesh, tmp_path / "a.vtk")
    mesh = read(f"# vtk DataFile Version 3.0\n\nASCII\nDATASET {body}\n")
    assert measures(mesh) == pytest.approx({"volume": 3})


def test_medit_of_order_two(tmp_path):
    read = reading_content(jf.read_mesh, tmp_path / "a.mesh")
    text = (
        "MeshVersionFormatted 2 # A comment\nDimension\n2\nVertices\n6\n0 0 1\n1 0 1\n0 1 1\n"
        "0.5 -1E-1 1\n0.5 0.5 1\n0 0.5 1\nEdgesP2 1\n3 1 6 4\nTrianglesP2 1\n1 2 3 4 5 6 9\nEnd"
    )
    assert measures(read(text)) == pytest.approx({"volume": 0.5 + 0.2 / 3, "4": 1})
    with pytest.raises(ValueError, match="has type TrianglesP3"):
        read(text.replace("TrianglesP2", "TrianglesP3"))


def test_the_pieces_of_a_parallel_file_are_welded(tmp_path):
    source = vtkCellTypeSource(cell_type=12, blocks_dimensions=(4, 2, 2))
    writer = vtkXMLPUnstructuredGridWriter(number_of_pieces=2, start_piece=0, end_piece=1)
    writer.SetInputConnection(source.GetOutputPort())
    writer.SetFileName(str(tmp_path / "a.pvtu"))
    writer.Write()
    mesh = jf.read_mesh(tmp_path / "a.pvtu", weld=True)
    assert (mesh.num_cells, len(mesh._topology.outer_faces)) == (16, 40)


def test_the_fields_of_nastran(tmp_path):
    read = reading_content(jf.read_mesh, tmp_path / "a.nas")
    text = (
        "SOL 101\nCEND\nBEGIN BULK\ngrid,1,,0.,0.,0.\nGRID\t2\t\t.2+1\t0.\t0. $ a comment\n"
        f"GRID*   {3:16}{'':16}{'0.':16}{'3.D0':16}*A\n*A      0.\nGRID,4,0,0.,0.,10.-1\n"
        "CTETRA,1,1,1,2,3,4\nCTRIA3,2,7,1,2,3,30.\nENDDATA\n"
    )
    assert measures(read(text)) == pytest.approx({"volume": 1, "7": 3})
    with pytest.raises(ValueError, match="GRID 4 is given in coordinate system 5"):
        read(text.replace("GRID,4,0", "GRID,4,5"))


def test_exodus_in_hdf5(tmp_path):
    pytest.importorskip("netCDF4")
    points, cells = [(0.0, 0, 0), (2, 0, 0), (2, 1, 0), (0, 1, 0)], [("quad", [[0, 1, 2, 3]])]
    meshio.Mesh(points, cells, point_sets={"floor": np.array([0, 1])}).write(tmp_path / "a.e")
    assert measures(jf.read_mesh(tmp_path / "a.e")) == pytest.approx({"volume": 2, "floor": 2})


SMALL = [path for path in sorted(FILES.iterdir()) if path.stat().st_size < 4000]


@settings(max_examples=60)
@given(st.sampled_from(SMALL), st.floats(0, 1), st.integers(0, 9), st.binary(max_size=2))
def test_a_damaged_file_gives_a_mesh_or_a_value_error(tmp_path_factory, path, share, lost, new):
    data, read = (
        path.read_bytes(),
        reading_content(jf.read_mesh, tmp_path_factory.getbasetemp() / path.name),
    )
    place = int(share * len(data))
    with contextlib.suppress(ValueError):
        assert read(data[:place] + new + (data[place + lost :] if lost else b"")).num_cells

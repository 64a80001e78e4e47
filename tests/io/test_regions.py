"""Groups of cells in files and arrays.

Gmsh wrote the `plate` files: triangles from x = 0 to 1, a quadrilateral up to 3 and triangles up
to 7, all of height 1. Its `tower` is a unit cube under tetrahedra and a pyramid that reach z = 3.
"""

import importlib.util

import meshio
import numpy as np
import pytest
from support import DATA, measures, reading_content, with_hanging_nodes
from vtkmodules import vtkIOLegacy, vtkIOXML
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkFiltersSources import vtkCellTypeSource

import jaxfem as jf

FILES = DATA / "regions"
WITH_H5PY = pytest.mark.skipif(not importlib.util.find_spec("h5py"), reason="needs h5py")
PLATE = {"steel": (0, 1), "soft foam": (1, 3), "7": (3, 7), "right": (1, 7)}
NUMBERED = {"1": (0, 1), "2": (1, 3), "7": (3, 7)}
# Unit squares from x = 0 to 3, of which the outer ones are halved.
POINTS = [(x, y) for y in (0.0, 1.0) for x in range(4)]
CELLS = [[0, 1, 5], [0, 5, 4], [1, 2, 6, 5], [2, 3, 7], [2, 7, 6]]


def volumes(mesh):
    """Return the volume of each region, without the cost of compiling."""
    nodes, bare = np.asarray(mesh.nodes), mesh._topology.replace(boundaries={})
    part = lambda cells: measures(jf.Mesh(nodes[cells], mesh.degree, bare))["volume"]
    return {name: part(cells) for name, cells in mesh._topology.regions.items()}


def assert_slabs(mesh, expected, axis=0):
    """Check that each region fills its interval along an axis, with a cross-section of 1."""
    assert volumes(mesh) == pytest.approx({name: b - a for name, (a, b) in expected.items()})
    centres = np.asarray(mesh.nodes).mean(1)[:, axis]
    for name, (low, high) in expected.items():
        inside = np.flatnonzero((low < centres) & (centres < high))
        np.testing.assert_array_equal(mesh._topology.regions[name], inside, strict=True)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("plate_v22.msh", PLATE),
        ("plate_v22_binary_ghost.msh", PLATE),
        ("plate_v41_binary.msh", PLATE),
        ("plate_v41_ghost.msh", PLATE),
        ("plate.vtk", NUMBERED),
        ("plate.mesh", NUMBERED),
        ("plate.bdf", NUMBERED),
        (
            "plate.inp",
            {"steel": (0, 1), "soft_foam": (1, 3), "PhysicalSurface7": (3, 7), "right": (1, 7)}
            | {"Surface1": (0, 1), "Surface2": (1, 3), "Surface3": (3, 7)},
        ),
        pytest.param(
            "plate.med",
            {"steel": (0, 1), "soft foam": (1, 3), "G_2D_7": (3, 7), "right": (1, 7)},
            marks=WITH_H5PY,
        ),
    ],
)
def test_groups_that_gmsh_saved(name, expected):
    mesh = jf.read_mesh(FILES / name)
    assert_slabs(mesh, expected)
    assert measures(mesh)["1" if expected is NUMBERED else "steel"] == pytest.approx(1)
    assert_slabs(jf.read_mesh(FILES / name, periodic=[0]), expected)


def test_regions_follow_the_pieces_of_pyramids_and_their_neighbours():
    mesh = jf.read_mesh(FILES / "tower.msh")
    assert_slabs(mesh, {"base": (0, 1), "top": (1, 3), "3": (0, 3)}, axis=2)


def test_exodus_blocks():
    assert volumes(jf.read_mesh(DATA / "meshes" / "exodus_side_sets.e")) == {
        "1": pytest.approx(1.5)
    }


ASSEMBLY = """*Part, name=bar
*Node
1, 0, 0
2, 1, 0
3, 3, 0
4, 0, 1
5, 1, 1
6, 3, 1
*Element, type=CPS4, elset=long
30, 2, 3, 6, 5
*Element, type=CPS3
20, 1, 2, 5
10, 1, 5, 4
*Element, type=T2D2, elset=edge
40, 1, 2
*Elset, elset=_PickedSet2, internal, generate
10, 20, 10
*Solid Section, elset=_PICKEDSET2, material=steel
*End Part
*Assembly, name=all
*Instance, name=a, part=bar
*End Instance
*Instance, name=b, part=bar
3, 0
*End Instance
*Elset, elset=middle, instance=a
long, 30
*Elset, elset=MIDDLE
b.10, b.20, b.edge
*Elset, elset=nested
middle, b.long
*Elset, elset=_end_S2, internal, instance=b
30
*Surface, name=middle
_end_S2, S2
*End Assembly
"""


def test_abaqus_sets_of_parts_instances_and_the_assembly(tmp_path):
    mesh = reading_content(lambda path: jf.read_mesh(path, weld=True), tmp_path / "a.inp")(ASSEMBLY)
    regions = dict(mesh._topology.regions)
    for name in "long", "_PickedSet2":
        assert regions.pop(name).tolist() == [*regions[f"a.{name}"], *regions[f"b.{name}"]]
    expected = {"a._PickedSet2": (0, 1), "a.long": (1, 3), "b._PickedSet2": (3, 4)}
    expected |= {"b.long": (4, 6), "middle": (1, 4), "nested": (1, 6)}
    assert_slabs(mesh._with_topology(regions=regions), expected)
    assert measures(mesh)["middle"] == pytest.approx(1)


def saved_by_vtk(path, grid):
    is_xml = path.suffix == ".vtu"
    kind = (
        vtkIOXML.vtkXMLUnstructuredGridWriter if is_xml else vtkIOLegacy.vtkUnstructuredGridWriter
    )
    writer = kind(file_name=str(path))
    writer.SetInputData(grid)
    writer.Write()
    return path


def row_of_cubes(count, **arrays):
    source = vtkCellTypeSource(cell_type=12, blocks_dimensions=(count, 1, 1))
    source.Update()
    for name, values in arrays.items():
        array = numpy_to_vtk(values, deep=True)
        array.SetName(name)
        source.GetOutput().GetCellData().AddArray(array)
    return source.GetOutput()


@pytest.mark.parametrize("suffix", [".vtu", ".vtk"])
def test_integer_cell_data_that_vtk_saved(tmp_path, suffix):
    read = lambda **arrays: jf.read_mesh(
        saved_by_vtk(tmp_path / f"a{suffix}", row_of_cubes(12, **arrays))
    )
    tags = np.repeat([0, 5, -1], [3, 7, 2])
    assert_slabs(read(material=tags, density=1.0 * tags), {"0": (0, 3), "5": (3, 10)})
    mesh = read(material=tags, ids=np.arange(12), unset=0 * tags, vtkOriginalCellIds=tags)
    assert_slabs(mesh, {"material 0": (0, 3), "material 5": (3, 10)})


@pytest.mark.parametrize(("run", "count"), [(1, 0), (2, 0), (3, 1000)])
def test_an_array_gives_a_thousand_regions_at_most(tmp_path, run, count):
    grid = row_of_cubes(3000, grain=np.arange(3000) // run)
    assert len(jf.read_mesh(saved_by_vtk(tmp_path / "a.vtu", grid)).region_names) == count


def test_integer_data_and_sets_from_meshio(tmp_path):
    cells = [("triangle", CELLS[:2]), ("quad", CELLS[2:3]), ("triangle", CELLS[3:])]
    points = np.pad(POINTS, [(0, 0), (0, 1)])
    meshio.Mesh(points, cells, cell_data={"m": [[4, 4], [4], [9, 9]]}).write(tmp_path / "a.avs")
    assert_slabs(jf.read_mesh(tmp_path / "a.avs"), {"4": (0, 2), "9": (2, 3)})

    corners = [(x, y, z) for x in (0, 1, 2) for y in (0, 1) for z in (0, 1)]
    text = "".join(f"G {i} {x} {y} {z}\n" for i, (x, y, z) in enumerate(corners, 1))
    text += "Z B8 1 1 5 3 2 7 4 6 8\nZ W6 2 5 9 6 7 10 8\nZ W6 3 11 7 12 9 8 10\n"
    mesh = reading_content(jf.read_mesh, tmp_path / "a.f3grid")(
        f'{text}ZGROUP "rock" SLOT 1\n2 3\n'
    )
    (rock,) = (volume for name, volume in volumes(mesh).items() if "rock" in name)
    assert rock == pytest.approx(1)


def test_regions_of_arrays_count_the_cells_as_given():
    regions = {"left": range(3), "right": np.array([4, 2, 3, 2], np.uint8)}
    mesh = jf.mesh_from_arrays(POINTS, CELLS, {"left": [[0, 4]]}, regions=regions)
    assert_slabs(mesh, {"left": (0, 2), "right": (1, 3)})
    assert mesh.volume("left") == pytest.approx(2)
    cells = {"line": [[0, 4]], "quad": CELLS[2:3], "triangle": CELLS[:2] + CELLS[3:]}
    assert_slabs(jf.mesh_from_arrays(POINTS, cells, regions={"a": [1, 4, 5]}), {"a": (1, 3)})
    with pytest.raises(ValueError, match=r"has 0, which is not the index of a cell.* 1 to 5"):
        jf.mesh_from_arrays(POINTS, cells, regions={"a": [0]})


@pytest.mark.parametrize(
    ("regions", "error", "message"),
    [
        ({"a": [5]}, ValueError, r"regions\['a'\] has 5,"),
        ({"a": [-1]}, ValueError, "has -1,"),
        ({"a": []}, ValueError, "is empty"),
        ({"a": [True] * 5}, ValueError, "flatnonzero"),
        ({"a": [1.0]}, ValueError, "must list indices"),
        ({"a": CELLS[:2]}, ValueError, "must list indices"),
        ({1: [0]}, TypeError, "must map names"),
        (np.arange(5), TypeError, "must map names"),
    ],
)
def test_bad_regions_of_arrays(regions, error, message):
    with pytest.raises(error, match=message):
        jf.mesh_from_arrays(POINTS, CELLS, regions=regions)


@pytest.mark.parametrize(("dim", "periodic"), [(1, ()), (2, ()), (2, (0, 1)), (3, ())])
def test_written_regions_are_read_back(tmp_path, dim, periodic):
    odd, path = 'vtk a<b & "c" $é$ 100%', tmp_path / "a.vtu"
    mesh = jf.box((4, 1, 1)[:dim], periodic=periodic).name_region("xmin", lambda x: x[0] < 0.5)
    mesh = mesh.name_region(odd, lambda x: x[0] > 0.25).name_region("7", lambda x: True)
    fields = {"7": jf.PerCell(np.arange(4)), "flag": jf.PerCell(np.arange(4) > 1)}
    jf.write_vtu(path, {"mesh": mesh, **fields})
    reader = vtkIOXML.vtkXMLUnstructuredGridReader(file_name=str(path))
    reader.Update()
    mask = vtk_to_numpy(reader.GetOutput().GetCellData().GetArray(f"region:{odd}"))
    assert np.flatnonzero(mask).tolist() == [1, 2, 3]
    for each in path, saved_by_vtk(tmp_path / "b.vtk", reader.GetOutput()):
        found = jf.read_mesh(each)
        assert_slabs(found, {"xmin": (0, 0.5), odd: (0.25, 1), "7": (0, 1)})
        assert (found.region_names, found.boundary_names) == (
            mesh.region_names,
            mesh.boundary_names,
        )


def test_regions_are_written_with_hanging_nodes(tmp_path):
    mesh = with_hanging_nodes(jf.box((2, 2)).name_region("left", lambda x: x[0] < 0.5), 1)
    jf.write_vtu(tmp_path / "a.vtu", mesh)
    assert_slabs(jf.read_mesh(tmp_path / "a.vtu", weld=False), {"left": (0, 0.5)})


def test_a_field_may_not_take_the_name_of_a_region_s_array(tmp_path):
    mesh = jf.mesh_from_arrays(POINTS, CELLS[2:3], regions={"a": [0]})
    with pytest.raises(ValueError, match="region 'a' is written as 'region:a'"):
        jf.write_vtu(tmp_path / "a.vtu", {"mesh": mesh, "region:a": jf.PerCell(np.ones(1))})

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from spreadsheets import workbook
from support import reading_content

import jaxfem as jf

PLAIN = "x,y,u,v\n0.001,0.002,0.5,-0.25\n0.003,0.002,,\n0.005,0.004,1.5,0\n"
ROWS = "1,2,0.5,-0.25\n3,2,NaN,NaN\n5,4,1.5,0\n"
MILLI = "x [mm],y [mm],u [m/s],v [m/s]\n" + ROWS
MICRO = "x (µm),y (µm),u (cm/s),v (mm s⁻¹)\n1000,2000,50,-250\n5000,4000,150,0\n"
TECPLOT = 'TITLE = "B1"\nVARIABLES = "x [mm]", "y [mm]", "Vx [m/s]", "Vy [m/s]"\n'
ZONE = 'ZONE T="Frame 0", I=3, J=1, F=POINT\nSTRANDID=1\n' + ROWS.replace(",", " ")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "own.csv"


@pytest.fixture(scope="module")
def read(path):
    return reading_content(jf.read_probes, path)


def assert_vectors(data):
    assert_allclose(data.points, [[1e-3, 2e-3]] * 2 + [[5e-3, 4e-3]] * 2, rtol=1e-14)
    assert data.quantity.tolist() == [*"uvuv"]
    assert_allclose(data.value, [0.5, -0.25, 1.5, 0], rtol=1e-14)
    assert data.sigma is None


VARIANTS = {
    "plain": PLAIN,
    "capitals": MILLI.upper(),
    "decimal commas": MILLI.replace(",", ";").replace(".", ","),
    "spaces": MILLI.replace(",", " "),
    "unit row": "x,y,u,v\nmm,mm,m/s,m/s\n" + ROWS,
    "unit row above": "mm,mm,m/s,m/s\nx,y,u,v\n" + ROWS,
    "suffixes": "x_mm,y_mm,u_mean_m_s,v_m_per_s,u_std,x_px\n" + ROWS,
    "pixels too": "x [mm],y [mm],u [m/s],v [m/s],u [px/frame]\n" + ROWS,
    "workbook": workbook({"empty": "", "field": "Run 1\n\n" + PLAIN}),
    "PIVlab": "PIVlab, ASCII chart output\nFRAME: 1, conversion factor xy (px -> m): 1\n" + MILLI,
    "DaVis table": "x [mm],y [mm],Velocity u [m/s],Velocity v [m/s],Velocity |V| [m/s]\n" + ROWS,
    "DaVis text": '#DaVis 8.1.6 2D-vector 16 3 1 "position" "mm" "position" "mm" "velocity" "m/s"\n'
    + ROWS.replace("NaN", "-0").replace(",", "\t").replace(".", ","),
    "Tecplot": TECPLOT + ZONE,
    "Tecplot, a name a line": TECPLOT.replace(", ", "\n") + ZONE,
    "Tecplot, unquoted": "variables = x y u v\n" + PLAIN[8:].replace(",,", ",nan,nan"),
    **{
        code: ("Düse, Größe 2\n" + MICRO.replace("⁻¹", "^-1")).encode(code)
        for code in ("cp1252", "utf-16")
    },
    "superscripts": MICRO,
    "DaVis Tecplot": TECPLOT.replace("B1", "B00001") + ZONE.replace("NaN", "0"),
    "DaVis with names": "#DaVis 10.0.5 2C vector field\n" + MILLI.replace("NaN", "0"),
    "Dantec": "x,y,x (mm)[mm],y (mm)[mm],U[m/s],V[m/s]\n"
    + "".join(f"{i},0,{row}\n" for i, row in enumerate(ROWS.split())),
    "Dantec in metres": PLAIN.replace("x,y,u,v", "X (m)[m],Y (m)[m],U[m/s],V[m/s]"),
    "empty uncertainty": MILLI.replace("\n", ",NaN\n").replace("],NaN", "],uncertainty [m/s]"),
    "spaces in names": MILLI.replace("\n", ",1\n")
    .replace("],1", "],Vector type [-]")
    .replace(",", " "),
    "few symbols": MICRO.replace(" s⁻¹", "/s").replace("-", "−"),
}


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_ways_to_save_a_field(read, content):
    assert_vectors(read(content))


@pytest.mark.parametrize(
    ("header", "separator", "good", "bad"),
    [
        ("# x\ty\tu\tv\tflags\tmask", "\t", "0\t0", "0\t1"),
        ("x,y,u,v,Vector type [-]", ",", "1", "2"),
        ("x,y,u,v,typevector", ",", "3", "0"),
        (">>*DATA*<<\nx,y,u,v,Status", ",", "0", "1"),
        ("x,y,u,v,Status", ",", "0", "16"),
        ("x,y,u,v,status", ",", "OK", "Rejected"),
        ("x,y,u,v,isNaN?", ",", "0", "1"),
        ("x,y,u,v,valid", ",", "True", "False"),
        ("x,y,u,v,is_outlier", ",", "no", "yes"),
        ("x,y,u,v,remark", ",", "", "interpolated"),
        ('VARIABLES = "x", "y", "u", "v", "isValid"\nZONE I=3', " ", "1", "0"),
        ('TITLE="a" VARIABLES="X m", "Y m", "U m/s", "V m/s", "CHC", ZONE I=3', ", ", "1", "-1"),
    ],
)
def test_invalid_vectors_are_dropped(read, header, separator, good, bad):
    rows = zip(PLAIN.replace(",,", ",9,9").split()[1:], [good, bad, good], strict=True)
    text = "".join(f"\n{row},{flag}".replace(",", separator) for row, flag in rows)
    with pytest.warns(UserWarning, match="Dropped 1 of 3 rows"):
        assert_vectors(read(header + text))


@pytest.mark.parametrize("vector", ["-9999,-9999", "999,999", "9.99e9,0"])
def test_placeholders_are_dropped(read, vector):
    with pytest.warns(UserWarning, match="Dropped 1 of 3 rows, which a placeholder"):
        assert_vectors(read(MILLI.replace("NaN,NaN", vector)))


def test_long_tables_have_flags_too(read):
    with pytest.warns(UserWarning, match="Dropped 1 of 2 rows, which 'valid'"):
        assert read("x,y,quantity,value,valid\n0,0,u,1,0\n0,0,v,2,1\n").value.tolist() == [2]


@given(st.lists(st.tuples(*[st.none() | st.floats(-1e9, 1e9)] * 4), max_size=6))
def test_wide_and_long_tables_agree(read, rows):
    wide, long = "x,y,z,u,v,w,p\n", "x,y,z,quantity,value\n"
    for i, row in enumerate([*rows, (1.0, None, None, 2.0)]):
        wide += f"{i},1,2," + ",".join("" if v is None else repr(v) for v in row) + "\n"
        cells = zip("uvwp", row, strict=True)
        long += "".join(f"{i},1,2,{name},{v!r}\n" for name, v in cells if v is not None)
    wide, long = read(wide), read(long)
    for name in ("points", "quantity", "value"):
        assert np.array_equal(getattr(wide, name), getattr(long, name))


def test_uncertainties(read):
    header = "x_m,y_m,u_mm_s,v_m_s,p [kPa],sigma [cm/s],sigma_p [mbar]\n"
    data = read(header + "0,0,1,2,3,4,5\n1,1,,,6,,7\n")
    assert_allclose(data.value, [1e-3, 2, 3e3, 6e3])
    assert_allclose(data.sigma, [0.04, 0.04, 500, 700])


def test_units_in_long_tables(read):
    data = read("x [mm],y [cm],quantity,value,sigma,unit\n1,2,u,3,4,mm/s\n5,6,p,7,8,MPa\n")
    expected = [[1e-3, 0.02, 3e-3, 4e-3], [5e-3, 0.06, 7e6, 8e6]]
    assert_allclose(np.c_[data.points, data.value, data.sigma], expected)


def test_a_stereo_plane_keeps_its_components_in_the_plane(read):
    with pytest.warns(UserWarning, match="w is left out"):
        assert read("x,y,u,v,w\n0,0,1,2,3\n").value.tolist() == [1, 2]


@pytest.mark.parametrize(
    "content",
    [
        TECPLOT + ZONE.replace("0.5", "9") + ZONE.replace("Frame 0", "Frame 1"),
        workbook({"Frame 0": PLAIN.replace("0.5", "9"), "Frame 1": PLAIN}),
        f"# Frame 0\n{PLAIN.replace('0.5', '9')}# Frame 1\n{PLAIN}",
        "Frame,x,y,u,v\n"
        + "".join(f"0,{row}\n" for row in PLAIN.replace("0.5", "9").split()[1:])
        + "".join(f"1,{row}\n" for row in PLAIN.split()[1:]),
    ],
    ids=["zones", "sheets", "remarks", "column"],
)
def test_several_tables(read, path, content):
    with pytest.raises(ValueError, match=r"2 tables. Choose one with table=.*\n  0: '.rame 0'"):
        read(content)
    assert_vectors(jf.read_probes(path, "frame 1"))
    assert jf.read_probes(path, [1, 0]).value[::4].tolist() == [0.5, 9]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (MILLI.replace("m/s", "px/frame"), r"u has the unit '\[px/frame\]'. Calibrate"),
        (MILLI.replace(" [m/s]", ""), r"x has the unit '\[mm\]', but u has none"),
        (MILLI.replace("[m/s]", "[mm]"), r"u has the unit '\[mm\]'. Use one of m/s"),
        ("x_m,y_m,P [MPA]\n0,0,1\n", "milli or mega"),
        ("x_m,y_m,quantity,value [m/s]\n0,0,p,1\n", r"value of p has the unit '\[m/s\]'"),
        ("x,x [mm],y,u\n1,2,3,4\n", "two columns called x"),
        (MILLI.replace("5,4", ",4"), "Line 4: x is ''"),
        (MILLI.replace("1.5", "inf"), "Line 4: u is 'inf'"),
        ("x y u v s2n\n0 0 1 2 3\n0 1 2 3\n", "Line 3 has 4 cells"),
        ("x,y,u,p,sigma\n0,0,1,2,3\n", "Add a column sigma_p"),
        ("x,y,u,v,sigma_u\n0,0,1,2,3\n", "Add a column sigma_v"),
        ("x,y,u,sigma\n0,0,1,\n0,1,1,2\n", "Line 2: sigma is '', but must be positive"),
        ("x,y,u,status\n0,0,1,0\n0,1,1,1\n", "does not say whether 0 or 1"),
        ("x,y,u,status\n0,0,1,fine\n0,1,1,odd\n", "Line 2: status is 'fine'"),
        (MILLI + MILLI, "It holds 2 tables"),
        ("x,y,u,v\n0,0,NaN,NaN\n", "no measurements"),
        (TECPLOT + ZONE.replace("POINT", "BLOCK"), "Line 3: .*Export them as POINT"),
    ],
    ids=lambda value: value[-20:],
)
def test_faults_are_named(read, content, message):
    with pytest.raises(ValueError, match=rf"own\.csv: .*{message}"):
        read(content)

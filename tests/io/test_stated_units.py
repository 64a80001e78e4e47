"""A unit that a file states is applied or refused, wherever it stands."""

import pytest
from numpy.testing import assert_allclose
from spreadsheets import workbook
from support import reading_content

import jaxfem as jf

CURVE = "rate,viscosity\n1,800\n10,600\n"
FIELD = "x,y,u,v\n1,2,3,4\n5,6,7,8\n"
TECPLOT = 'VARIABLES = "x", "y", "u", "v"\nZONE I=2\n1 2 3 4\n5 6 7 8\n'


@pytest.fixture
def curve(tmp_path):
    return reading_content(jf.read_flow_curve, tmp_path / "curve.csv")


@pytest.fixture
def probes(tmp_path):
    return reading_content(jf.read_probes, tmp_path / "probes.csv")


def short(value):
    return value[:30] if isinstance(value, str) else "workbook"


@pytest.mark.parametrize(
    "content",
    [
        "Syrup at 25 C (viscosity in mPa·s)\n" + CURVE,
        "VISCOSITIES IN CENTIPOISE\n" + CURVE,
        "Viscosity unit:,mPa.s\n" + CURVE,
        "Units: 1/s, cP\n" + CURVE,
        "# eta/cP\n" + CURVE,
        ",cP\n" + CURVE,
        CURVE + "All values in mPa s.\n",
        workbook({"viscosity in cP": CURVE}),
        "rate,eta,unit\n1,800,cP\n10,6,P\n",
        "rate,,eta,,T\n1,1/s,800,cP,20\n10,1/s,600,cP,20\n",
        "viscosity unit,rate,eta\ncP,1,800\ncP,10,600\n",
        "rate,eta,comment\n1,800,viscosity in cP\n10,600,\n",
        "Stress in kPa\nrate,stress\n1,0.0008\n10,0.006\n",
        "Pressure in bar\nrate,stress [Pa]\n1,0.8\n10,6\n",
        "Oil of 100 cP\nrate,eta,stress [Pa]\n1,0.8,0.8\n10,0.6,6\n",
    ],
    ids=short,
)
def test_a_curves_unit_is_applied(curve, content):
    assert_allclose(curve(content).viscosity, [0.8, 0.6])


@pytest.mark.parametrize(
    "content",
    [
        "positions in mm, velocities in cm/s\n" + FIELD,
        "x and y in millimetres; u and v in cm/s\n" + FIELD,
        "x, y in mm, u, v in cm/s\n" + FIELD,
        "Length unit:,mm\nVelocity unit:,cm/s\n" + FIELD,
        FIELD + "Units: mm, cm/s\n",
        "# x [mm] y [mm] u [cm/s] v [cm/s]\n" + TECPLOT,
        "x_mm,y_mm,u,v,unit\n1,2,3,4,cm/s\n5,6,70,80,mm/s\n",
        "x, y in mm, values in cm/s\nx,y,quantity,value\n1,2,u,3\n1,2,v,4\n5,6,u,7\n5,6,v,8\n",
    ],
    ids=short,
)
def test_a_fields_units_are_applied(probes, content):
    data = probes(content)
    assert_allclose(data.points[::2], [[1e-3, 2e-3], [5e-3, 6e-3]])
    assert_allclose(data.value, [0.03, 0.04, 0.07, 0.08])


@pytest.mark.parametrize(
    "title",
    [
        "Geometry: CP 50-1",
        "CP",
        "Gap 1 mm, inlet 5 mm/s, 2 bar",
        "Nozzle diameter [mm],4",
        "Camera 1024 x 1024 px, window 32 px",
        "Flow in a pipe, time in ms",
        "Operator: MM",
    ],
)
def test_other_units_in_a_title_change_nothing(curve, probes, title):
    assert curve(f"{title}\n{CURVE}").viscosity.tolist() == [800, 600]
    data = probes(f"{title}\n{FIELD}")
    assert (data.points[0].tolist(), data.value[0]) == ([1, 2], 3)


def test_each_curve_has_its_own_units(tmp_path):
    path = tmp_path / "curves.csv"
    path.write_text(f"A: viscosity in cP\n{CURVE}B: viscosity in P\n{CURVE}1/s,Pa s\n1,2\n10,1\n")
    assert_allclose(jf.read_flow_curve(path, [0, 1]).viscosity, [0.8, 0.6, 80, 60])
    with pytest.raises(ValueError, match="two units, Pa s and P"):
        jf.read_flow_curve(path, 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Syrup (mPa·s)\n" + CURVE, "mentions mPa·s"),
        ("Oil of 100 cP\n" + CURVE, "mentions cP"),
        (workbook({"notes": "viscosity in cP", "data": CURVE}), "mentions cP"),
        ("viscosity in cSt\n" + CURVE, "has the unit 'cSt'"),
        ("viscosity in cP\nrate,eta [Pa s]\n1,2\n", "two units"),
        ("rate,eta,unit\n1,800,cP\n10,600,\n", "none in line 3"),
        ("rate,eta,unit\n1,800,Krebs\n", "has the unit 'Krebs'"),
    ],
    ids=short,
)
def test_a_curves_doubtful_unit_is_refused(curve, content, message):
    with pytest.raises(ValueError, match=message):
        curve(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Units: pixels\n" + FIELD, "'pixels'. Calibrate"),
        ("# x [px] y [px] u [px/frame] v [px/frame]\n" + TECPLOT, "'px'. Calibrate"),
        ("# conversion factor xy (px -> m): 1\n" + TECPLOT, "mentions px"),
        ("Scale: 0.05 mm/px\n" + FIELD, "mentions mm/px"),
        ("# x y u v flags mask\n16 16 1 1 0 0\n32 16 1 1 0 0\n", "look like pixels"),
        (">>*DATA*<<\nx,y,U[m/s]\n0,0,1\n1,0,1\n", "grid indices"),
        ("x,y,x (pix)[pix],y (pix)[pix],U[m/s]\n0,0,8,8,1\n", "grid indices"),
        ("Koordinaten in mm\n" + FIELD, "mentions mm"),
        ("All lengths in mm\n" + FIELD, "'mm', but u has none"),
        ("x (m)[mm],y [mm],u [m/s]\n1,2,3\n", r"has the unit '\(m\)\[mm\]'"),
        ("x,y,u,p_inHg\n1,2,3,4\n", "has the unit 'inHg'"),
        ("x,y,u_knots,p\n1,2,3,4\n", "has the unit 'knots'"),
        ("x_m,y_m,u_m_s,p_barye\n1,2,3,4\n", "unknown unit 'barye'"),
        ("x_m,y_m,quantity,value,unit\n1,2,u,3,mm/s\n1,3,u,4,\n", "none in line 3"),
        ("x_m,y_m,quantity,value [m/s],unit\n1,2,u,3,mm/s\n", "two units"),
    ],
    ids=short,
)
def test_a_fields_doubtful_unit_is_refused(probes, content, message):
    with pytest.raises(ValueError, match=message):
        probes(content)


def test_suffixes(probes):
    assert_allclose(probes("x_m,y_m,p_torr,z_score,u_std\n1,2,760,4,5\n").value, [101325])

"""Torques and capillary pressures, as instruments and people write them."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest

import jaxfem as jf

close = lambda actual, expected: np.testing.assert_allclose(actual, expected, rtol=1e-12)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    def write(text, encoding="utf-8"):
        path = tmp_path_factory.mktemp("runs") / "runs.csv"
        path.write_text(text, encoding)
        return path

    return write


@pytest.mark.parametrize(
    "text",
    [
        "Speed [rpm],Torque [mN·m]\n30,1.5\n60,2\n",
        "n [1/min];M [µNm]\n30;1500\n60;2000,0\n",
        "Report\n\nTORQUE\tROTATIONAL SPEED\nN.m\trev/s\n0.0015\t0.5\n\n0.002\t1\n",
        "omega_rad/s,torque_dyn.cm\n3.141592653589793,15000\n6.283185307179586,20000\n",
        "RPM,Torque (N cm)\n30,0.15\n60,0.2\n",
        "Torque in mNm\nSpeed (deg/s),Torque\n180,1.5\n360,2\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_torques_in_any_units(file, text, encoding):
    runs = jf.read_torques(file(text, encoding))
    close([runs.angular_velocity, runs.torque], [[np.pi, 2 * np.pi], [1.5e-3, 2e-3]])
    assert runs.temperature is runs.radius is runs.gap is runs.angle is None


@pytest.mark.parametrize(
    "notes",
    [
        "Cone diameter: 50 mm\nCone angle: 2°\nGap = 52 µm\nTemperature: 25 °C",
        "# radius 2.5 cm, cone angle 2 deg, gap 0.052 mm, T = 298.15 K",
        "Diameter [mm],50\nCone angle (°),2\nGap (um),52\nTemperature,77,°F",
        "Glycerol at temperature 25 C; diameter: 0.05 m; CONE ANGLE: 2 DEG; gap in mm: 0.052",
    ],
)
def test_the_tool_and_the_temperature_in_notes(file, notes):
    runs = jf.read_torques(file(f"{notes}\nspeed [rpm],torque [Nm]\n30,1\n60,2\n"))
    found = runs.radius, runs.angle, runs.gap, runs.temperature
    close(found, np.outer([0.025, np.radians(2), 52e-6, 298.15], [1, 1]))


def test_a_couette_cell_and_its_samples(file):
    path = file(
        "Bob diameter: 20 mm\nCup diameter: 40 mm\nBob length: 30 mm\n"
        "sample,speed [rpm],torque [Nm],T [°C]\n"
        "A,30,1,20\nA,60,,21\nA,90,3,22\nB,30,4,23\nB,60,5,24\n"
    )
    with pytest.raises(ValueError, match=r"It holds 2 tables\. Choose one with table="):
        jf.read_torques(path)
    with pytest.warns(UserWarning, match="dropped 1 of 3 rows"):
        runs = jf.read_torques(path, "a")
    close([runs.torque, runs.temperature], [[1, 3], [293.15, 295.15]])
    close([runs.radius[0], runs.cup_radius[0], runs.height[0]], [0.01, 0.02, 0.03])
    assert runs.name == "A"


@pytest.mark.parametrize(
    "text",
    [
        "Die diameter: 1 mm\nDie length: 20 mm\nBarrel diameter: 10 mm\n"
        "Piston speed [mm/min],Pressure [MPa]\n6,5\n60,12\n",
        "Capillary radius 0.5 mm, L/D = 20, piston diameter 1 cm\n"
        "v (mm/s);P (bar)\n0,1;50\n1;120\n",
        "D [mm],L [mm],Q [mm³/s],ΔP [kPa]\n"
        "1,20,7.853981633974483,5000\n,,78.53981633974483,12000\n",
        "L/D,die diameter [mm],apparent shear rate [1/s],pressure drop [N/mm²]\n"
        "20,1,80,5\n20,1,800,12\n",
    ],
)
def test_capillary_runs_in_any_form(file, text):
    runs = jf.read_capillary(file(text))
    close([runs.flow_rate, runs.pressure], [np.pi * 25e-9 * np.array([0.1, 1]), [5e6, 12e6]])
    close([runs.radius, runs.length], [[5e-4] * 2, [0.02] * 2])


@pytest.mark.parametrize("header", ["", "Q [ml/min],P [bar]\n"])
def test_a_setting_holds_until_it_is_changed(file, header):
    path = file(
        "Temperature: 190 °C\nDie length: 10 mm\nQ [ml/min],P [bar]\n6,1\n12,2\n\n"
        f"Die length: 30 mm\n{header}6,3\n12,4\n\nTemperature: 210 °C\n{header}6,5\n12,6\n\n"
        f"Die length: 10 mm\n{header}6,7\n12,8\n"
    )
    runs = jf.read_capillary(path, [0, 1, 2, 3])
    close(runs.length[::2], [0.01, 0.03, 0.03, 0.01])
    close(runs.temperature[::2], [463.15, 463.15, 483.15, 483.15])
    close(runs.pressure, 1e5 * np.arange(1, 9))


def test_the_bores_of_a_twin_barrel_share_only_its_size(file):
    notes = "Barrel diameter: 10 mm\nBarrel length: 200 mm\nDie length: 16 mm\n"
    path = file(notes + "Speed [mm/s],Pressure long [MPa],Pressure short [MPa]\n1,9,2\n2,12,3\n")
    runs = jf.read_capillary(path, "short")
    close([runs.pressure, runs.barrel_radius], [[2e6, 3e6], [5e-3] * 2])
    assert runs.length is None


@hypothesis.given(st.lists(st.floats(1e-3, 1e3), min_size=1, max_size=5), st.floats(1e-3, 2e-2))
def test_a_barrel_can_be_given(file, speeds, radius):
    rows = "".join(f"{speed!r},1\n" for speed in speeds)
    runs = jf.read_capillary(file("speed [mm/s],p [Pa]\n" + rows), barrel_radius=radius)
    close(runs.flow_rate, 1e-3 * np.pi * radius**2 * np.array(speeds))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("speed,torque [Nm]\n1,2\n", "speed has no unit"),
        ("speed [1/s],torque [Nm]\n1,2\n", "speed has the unit '.1/s.'. Use one of rpm"),
        ("speed [rpm],torque [%]\n1,2\n", "torque has the unit '.%.'"),
        ("speed [rpm],torque [Nm],temperature\n1,2,25\n", "temperature has no unit"),
        ("Gap: 1\nspeed [rpm],torque [Nm]\n1,2\n", "'Gap: 1' gives the gap no unit"),
        ("Gap: 1 furlong\nspeed [rpm],torque [Nm]\n1,2\n", "gives the gap no unit"),
        ("Gap: 1 mm\nGap: 2 mm\nspeed [rpm],torque [Nm]\n1,2\n", "The gap is stated twice"),
        ("Gap: 1,000 mm\nspeed [rpm];torque [Nm]\n1;2\n", "could group thousands"),
        ("speed [rpm],torque [Nm],gap [mm]\n1,2,-1\n", "Line 2: gap is '-1', but must be positive"),
        ("Radius: 5 mm\nDiameter: 5 mm\nspeed [rpm],torque [Nm]\n1,2\n", "radius is given as"),
        ("shear rate [1/s],torque [Nm]\n1,2\n", "lacks speed or angular velocity"),
    ],
)
def test_doubtful_torques_are_refused(file, text, message):
    with pytest.raises(ValueError, match=f"runs.csv: .*{message}"):
        jf.read_torques(file(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("piston speed [mm/s],pressure [bar]\n1,2\n", "Pass barrel_radius="),
        ("apparent shear rate [1/s],pressure [bar]\n1,2\n", "needs the die's size"),
        ("flow rate [g/min],pressure [bar]\n1,2\n", "flow rate has the unit"),
        ("flow rate [ml/s],pressure [MPA]\n1,2\n", "could mean milli or mega"),
        ("flow rate [ml/s],pressure\n1,2\n", "pressure has no unit"),
        ("D = 1 mm, L = 20 mm, L/D = 30\nQ [ml/s],P [bar]\n1,2\n", "die's length is given as"),
    ],
)
def test_doubtful_pressures_are_refused(file, text, message):
    with pytest.raises(ValueError, match=f"runs.csv: .*{message}"):
        jf.read_capillary(file(text))


def test_a_real_export_of_parallel_plates(corpus):
    path = corpus / "rheology" / "xanthan_gellan_rheoplus.xlsx"
    runs, curve = jf.read_torques(path, 0), jf.read_flow_curve(path, 0)
    close([runs.angular_velocity[0], runs.torque[0]], [0.00377 * np.pi / 30, 25.6e-6])
    # The instrument's own rate and stress are those at the rim of plates 50 mm wide and 1 mm apart.
    np.testing.assert_allclose(25 * runs.angular_velocity, curve.shear_rate, rtol=0.01)
    stress = 2 * runs.torque / (np.pi * 0.025**3)
    np.testing.assert_allclose(stress, curve.shear_rate * curve.viscosity, rtol=0.02)

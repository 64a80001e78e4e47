"""Every curve of a file, with its temperature; and the parts of a curve."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import reading_content

import jaxfem as jf

ROWS = "1,2\n10,1\n100,0.5\n"


@pytest.fixture
def read(tmp_path):
    return reading_content(jf.read_flow_curves, tmp_path / "curves.csv")


def test_a_curve_is_sliced_and_masked():
    curve = jf.FlowCurve(np.array([1.0, 10, 100]), np.array([2, 1, 0.5]), "a", np.arange(300, 303))
    for part in curve[1:], curve[curve.stress > 5], curve[[1, 2]]:
        assert (part.name, len(part)) == ("a", 2)
        assert_allclose(
            [part.shear_rate, part.stress, part.temperature], [[10, 100], [10, 50], [301, 302]]
        )
    assert_allclose([each.viscosity for each in curve], [[2], [1], [0.5]])


@pytest.mark.parametrize(
    ("text", "kelvin"),
    [
        ("Temperature: 25 °C\nshear rate,viscosity\n" + ROWS, 298.15),
        ("shear rate,viscosity,T [K]\n1,2,300\n10,1,301\n100,0.5,302\n", [300, 301, 302]),
        ("temp;shear rate;viscosity\n°C;1/s;Pa s\n20,5;1;2\n;10;1\n;100;0,5\n", 293.65),
        ("shear rate,viscosity\n" + ROWS, None),
        ("shear rate,viscosity,temperature\n1,2,25\n10,1,25\n100,0.5,25\n", None),
        ("Temperature: 25 °C\nTemperature: 30 °C\nshear rate,viscosity\n" + ROWS, None),
    ],
)
def test_a_temperature_is_read_where_it_is_beyond_doubt(read, text, kelvin):
    (curve,) = read(text).values()
    assert_allclose(curve.viscosity, [2, 1, 0.5])
    assert curve.temperature is None if kelvin is None else np.allclose(curve.temperature, kelvin)


def test_no_curve_is_lost_to_a_name_and_an_empty_one_is_named(read):
    table = lambda name, rows=ROWS: f"Sample: {name}\nshear rate,viscosity\n{rows}\n"
    with pytest.warns(UserWarning, match="left out 'C'"):
        curves = read(table("A") + table("B") + table("A") + table("C", "1,-1\n10,-1\n"))
    assert list(curves) == [each.name for each in curves.values()] == ["A (0)", "B", "A (2)"]


def test_the_real_files(corpus):
    micelles = jf.read_flow_curves(path := corpus / "rheology" / "micelles_temperature_series.csv")
    assert list(micelles) == [*(f"T_{t}" for t in range(18, 30, 2)), "T_18_repeat"]
    assert_allclose(micelles["T_28"].viscosity, jf.read_flow_curve(path, "T_28").viscosity)
    with pytest.warns(UserWarning, match="dropped"):
        tests = jf.read_flow_curves(corpus / "rheology" / "rheocompass_eleven_tests_utf16.csv")
    assert [len(tests), len(next(iter(tests.values())))] == [11, 22]
    sweeps = jf.read_flow_curves(corpus / "rheology" / "trios_two_flow_sweeps.xls")
    assert_allclose([each.temperature for each in sweeps.values()], np.full((2, 41), 298.15), 1e-3)

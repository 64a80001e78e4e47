import json
import warnings

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from spreadsheets import workbook
from support import reading_content

import jaxfem as jf

RATES, VISCOSITIES = [0.1, 2, 400], [1.5, 0.25, 0.125]
ROWS = "0.1,1.5\n2,0.25\n400,0.125\n"
OTHER = "0.1,3\n2,0.5\n400,0.25\n"
HEADER = "shear rate,viscosity\n"
MILLI = "Shear rate [1/s],Viscosity [mPa·s]\n0.1,1500\n2,250\n400,125\n"
TITLE = "Lösung bei 25 °C, Spalt 50 µm\nShear rate,0.1 ... 400\nPoints:,3\n\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "own.csv"
    return lambda content, curve=None: reading_content(
        lambda path: jf.read_flow_curve(path, curve), path
    )(content)


def prefixed(label, rows):
    return "".join(f"{label},{row}\n" for row in rows.split())


def assert_points(curve, scale=1):
    assert_allclose(curve.shear_rate, RATES, rtol=1e-14)
    assert_allclose(curve.viscosity, scale * np.array(VISCOSITIES), rtol=1e-14)


VARIANTS = {
    "plain": HEADER + ROWS,
    "decimal commas": (HEADER + ROWS).replace(",", ";").replace(".", ","),
    "capitals": MILLI.upper(),
    "lower case": MILLI.lower(),
    "tabs": MILLI.replace(",", "\t"),
    "aligned": MILLI.replace(",", "   "),
    "spaces in names": MILLI.replace(",", " "),
    "single spaces": "# rate [1/s] eta [Pa s]\n" + ROWS.replace(",", " "),
    "markdown": "|rate|eta|\n|---|---:|\n"
    + "".join(f"|{r}|\n" for r in ROWS.replace(",", "|").split()),
    "empty rows": MILLI.replace("\n", "\r\n,\r\n\r\n"),
    "unit row": MILLI.replace(" [1/s],Viscosity [mPa·s]", ",Viscosity\n,mean\n1/s,cP"),
    "unit row above": "[1/s],[cP]\n" + MILLI.replace(" [1/s]", "").replace(" [mPa·s]", ""),
    "labelled stresses": "stress set,stress limit,rate,eta\n" + prefixed("7,8", ROWS),
    "its error too": "rate,eta,eta error\n" + ROWS.replace("\n", ",0.01\n"),
    "unit remark": MILLI.replace(" [1/s],Viscosity [mPa·s]", ",Viscosity\n# 1/s,cP"),
    "two lines in a cell": MILLI.replace("Viscosity [mPa·s]", '"Viscosity\n[mPa·s]"'),
    "one Windows dot": ("rate,eta\n[1/s],[Pa·s]\n" + ROWS).encode("cp1252"),
    "Cyrillic title": ("Раствор полимера\n" + MILLI).encode("cp1251"),
    "stress": "tau_kPa,γ̇ in s⁻¹\n0.00015,0.1\n0.0005,2\n0.05,400\n",
    "no rate": "stress,viscosity\n0.15,1.5\n0.5,0.25\n50,0.125\n",
    "all three": "rate,stress,visc\n0.1,0.15,1.5\n2,0.5,0.25\n400,50,0.125\n",
    "other columns": "Normal stress,Complex viscosity,rate,eta\n" + prefixed("7,8", ROWS),
    "named points": "name,rate,eta\nmin,0.1,1.5\nb,2,0.25\nmax,400,0.125\n",
    "footer": HEADER + ROWS + "Mean,0.625\nMax,1.5\nOperator:,7\nEnd of test\n",
    "total": "sample," + HEADER + prefixed("A", ROWS) + "Total,402.1,1.875\n",
    "workbook": workbook({"notes": "Operator,A", "data": TITLE + MILLI}),
    **{
        code: (TITLE + MILLI).encode(code)
        for code in ("utf-8-sig", "utf-16", "cp1252", "mac-roman")
    },
}


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_ways_to_save_a_curve(read, content):
    assert_points(read(content))


@pytest.mark.parametrize(
    ("heading", "size"),
    [
        *[(f"Viscosity{unit}", 1) for unit in (" (Pa.s)", "_Pa_s", " in Pas", "/Pa*s", " N s/m²")],
        *[(f"η{unit}", 1e-3) for unit in (" [cP]", "(mPa s)", "_mPas", " cps")],
        ("Apparent viscosity (P)", 0.1),
    ],
)
def test_units(read, heading, size):
    assert_points(read(f"ShearRate_1_s,{heading}\n{ROWS}"), size)


@given(
    st.lists(st.tuples(*[st.floats(1e-9, 1e9)] * 2), min_size=1, max_size=5),
    st.sampled_from([",.", ";,", "\t,", "\t.", " .", " ,", "|."]),
    st.sampled_from(["utf-8", "utf-16", "cp1252"]),
)
def test_numbers_are_read_exactly(read, points, marks, encoding):
    rows = "".join(f"{rate:.16e}:{viscosity:.16e}\n" for rate, viscosity in points)
    text = ("Gel, 25 °C\nrate:viscosity\n" + rows).translate(str.maketrans(":.", marks))
    curve = read(text.encode(encoding))
    assert list(zip(curve.shear_rate, curve.viscosity, strict=True)) == points


@given(st.data())
def test_a_damaged_file_gives_a_curve_or_names_itself(read, data):
    content = data.draw(st.sampled_from([*VARIANTS.values(), *SEVERAL.values()]))
    content = content.encode() if isinstance(content, str) else content
    start, stop = sorted(data.draw(st.integers(0, len(content))) for _ in "ab")
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        try:
            curve = read(content[:start] + data.draw(st.binary(max_size=2)) + content[stop:], 0)
        except ValueError as error:
            assert "own.csv: " in str(error)
        else:
            assert min(curve.shear_rate.min(), curve.viscosity.min()) > 0


PAIRS = "".join(f"{a},,{b}\n" for a, b in zip(ROWS.split(), OTHER.split(), strict=True))
SHARED = "0.1,1.5,3\n2,0.25,0.5\n400,0.125,0.25\n"
IN_TURNS = "".join(f"20,{a}\n30,{b}\n" for a, b in zip(ROWS.split(), OTHER.split(), strict=True))
SEVERAL = {
    "titles": f"Gel 20\n{HEADER}{ROWS}\nGel 30\n{HEADER}{OTHER}",
    "settings": f"Test:,20\nGap,1\n{HEADER}{ROWS}Test:,30\nGap,1\n{HEADER}{OTHER}",
    "one header": f"{HEADER}Gel 20\n{ROWS}Gel 30\n{OTHER}",
    "remarks": f"{HEADER}# sample: 20\n{ROWS}# sample: 30\n{OTHER}",
    "steps in remarks": f"{HEADER}# step 20\n{ROWS}# step 30\n{OTHER}",
    "sample column": "Sample ID," + HEADER + prefixed("T20", ROWS) + prefixed("T30", OTHER),
    "merged cells": f"sample,{HEADER}T20{prefixed('', ROWS)}T30{prefixed('', OTHER)}",
    "any column": "T [°C]," + HEADER + prefixed(20, ROWS) + prefixed(30, OTHER),
    "side by side": f"Gel 20,,,Gel 30\nrate,eta,,rate,eta\n{PAIRS}",
    "labelled pairs": f"rate 20,eta 20,,rate 30,eta 30\n{PAIRS}",
    "shared rates": "rate,eta_20,eta_30\n" + SHARED,
    "shared rates, named above": ",Gel 20,Gel 30\nrate,eta,eta\n" + SHARED,
    "titles between spaces": f"Gel A20\nrate eta\n{ROWS}Gel A30\n{OTHER}".replace(",", " "),
    "segment and point": "," + HEADER + prefixed("20|1", ROWS) + prefixed("30|1", OTHER),
    "in turns": "T," + HEADER + IN_TURNS,
    "sheets": workbook({"Gel 20": HEADER + ROWS, "Gel 30": HEADER + OTHER}),
}


@pytest.mark.parametrize("content", SEVERAL.values(), ids=SEVERAL)
def test_several_curves(read, content):
    with pytest.raises(ValueError, match=r"2 curves.*\n  0: '.*20', 3 rows\n  1: '.*30', 3 rows"):
        read(content)
    assert_points(read(content, 0))
    assert_points(read(content, -1), 2)
    assert_points(read(content, "30"), 2)


@pytest.mark.parametrize(
    "columns",
    [
        "Viscosity A [Pa.s],Viscosity B [mPa.s]",
        "Viscosity (20 °C) (Pa s),Viscosity (30 °C) (mPa s)",
        "eta_A_Pa_s,eta_B_mPa_s",
        "viscosity,viscosity 2 in cP",
        "viscosity (Pa s) A,viscosity (cP) B",
        "eta_Pas_20,eta_mPas_30",
    ],
)
def test_columns_that_share_their_rates_keep_their_units(read, columns):
    assert_points(read(f"rate,{columns}\n{SHARED}", 0))
    assert_points(read(f"rate,{columns}\n{SHARED}", columns.split(",")[1]), 2e-3)


def test_choosing(read):
    content = "sample," + HEADER + prefixed("Gel again", OTHER) + prefixed("Gel", ROWS)
    assert (
        repr(read(content, "GEL"))
        == "FlowCurve('Gel', 3 points, 0.1 to 400 1/s, 0.125 to 1.5 Pa·s)"
    )
    for key, count in [("ge", 2), ("oil", "none"), (2, "none")]:
        with pytest.raises(ValueError, match=f"curve={key!r} matches {count} of its curves"):
            read(content, key)


def test_a_column_that_changes_within_a_sweep_does_not_split_it(read):
    curve = read("status,rate,eta\n" + prefixed("low", "1,4 2,3") + prefixed("ok", "3,2 4,1"))
    assert jax.jit(lambda curve: curve.shear_rate @ curve.viscosity)(curve) == 20


def test_dropped_rows_are_counted_once(read):
    with pytest.warns(UserWarning, match="dropped 6 of 9 rows") as caught:
        assert_points(read(f"{HEADER}0,1\n0,#DIV/0!\n1,-2\n{ROWS}5,\nNaN,NaN\n7,---\n"))
    assert [warning.filename for warning in caught] == [__file__]


def test_another_table_without_a_title_is_reported_unless_a_curve_is_chosen(read):
    content = f"{HEADER}{ROWS}frequency,modulus\n{OTHER}"
    with pytest.warns(UserWarning, match="from line 6 are under another header"):
        assert_points(read(content))
    assert_points(read(content, 0))


def test_steps_of_other_kinds_raise_no_warning(read):
    flow = "[step]\nFlow sweep - {}\nTime,Shear rate,Viscosity\ns,1/s,Pa.s\n"
    other = "[step]\nFrequency sweep\nModulus,Stress,Frequency\nPa,kPa,Hz\n1,2,3\n4,5,6\n"
    first = other + flow.format(1) + prefixed(9, ROWS) + other
    assert_points(read(first))
    both = first + flow.format(2) + prefixed(9, OTHER) + "[step]\nCreep\nTime,Strain\n1,2\n"
    assert_points(read(both, "sweep - 1"))
    assert_points(read(both, -1), 2)


@pytest.mark.parametrize("line", ["sep=,", "sep=;", '"sep=|"', "SEP=\t", "sep=,,,"])
def test_excels_separator_line_is_no_title(read, line):
    curve = read(f"{line}\r\n" + (HEADER + ROWS).replace(",", line.strip('"')[4]))
    assert_points(curve)
    assert curve.name == ""


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (MILLI.replace("mPa·s", "cSt"), r"viscosity has the unit '\[cSt\]'. Use one of Pa·s"),
        (MILLI.replace("mPa", "MPa"), "milli or mega"),
        (MILLI.replace("1/s", "rpm"), "shear rate has the unit"),
        (HEADER + "1/s,lb/ft/h\n" + ROWS, "viscosity has the unit 'lb/ft/h'"),
        (MILLI.replace("\n", "\n1/s,Pa s\n", 1), "viscosity has two units"),
        ("rate,stress,viscosity\n1,2,2000\n", r"no unit, and is 1e\+03 times the stress"),
        ("rate;eta\n1;2,500\n10;950\n", "Line 2: viscosity is '2,500'.*thousands"),
        ("rate;eta\n1;2.500\n10;950\n", "Line 2: viscosity is '2.500'.*thousands"),
        ((HEADER + ROWS).replace(".", ","), "Line 2 has 4 cells.*semicolons"),
        ("No. of point rate eta\n1 2 3\n1 2 3 4\n", "Line 2 has 3 cells, but the header has 5"),
        (HEADER + ROWS + "5,overload\n", "Line 5: viscosity is 'overload'"),
        ('rate,eta,note\n1,2,"open\n3,4,\n', "Line 2: .*quote"),
        (workbook({"A": HEADER + "1,2 cP"}), "Sheet 'A', row 2: viscosity is '2 cP'"),
        (VARIANTS["workbook"][:300], "damaged"),
        ("rate,rate,eta,eta\n1,2,3,4\n", "two columns called shear rate"),
        ("rate,eta A [cSt],eta B [cSt]\n1,2,3\n", r"viscosity has the unit '\[cSt\]'"),
        ("rate,torque\n1,2\n", "Line 1 has 'rate', 'torque', and lacks viscosity or stress"),
        (HEADER + "1,-1\n", "No row has a positive"),
        (ROWS, "No line names the columns shear rate, viscosity"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "bytes",
)
def test_faults_are_named(read, content, message):
    with pytest.raises(ValueError, match=rf"own\.csv: .*{message}"):
        read(content)


@pytest.mark.filterwarnings("ignore:.*dropped 3 of 25 rows")
@pytest.mark.parametrize(
    ("name", "curve"),
    [
        ("polymer_solution_carreau.csv", None),
        ("micelles_temperature_series.csv", "T_18"),
        ("xanthan_gellan_rheoplus.xlsx", "Xantan 1% 20 C 1, interval 1"),
        ("blood_steady_shear.xlsx", None),
        ("trios_two_flow_sweeps.xls", "Flow sweep - 1"),
        ("rheocompass_one_test_utf16.csv", None),
        ("rheocompass_eleven_tests_utf16.csv", "LO30C"),
    ],
)
def test_instruments_files(corpus, name, curve):
    expected = json.loads((corpus / "rheology/expected.json").read_text())[name]
    found = jf.read_flow_curve(corpus / "rheology" / name, curve)
    points = np.c_[found.shear_rate, found.viscosity]
    assert len(points) == expected["points"]
    assert_allclose(points[[0, -1]], [expected["first"], expected["last"]], rtol=1e-11)


@pytest.mark.parametrize(
    ("name", "curve", "count", "ends"),
    [
        ("micelles_temperature_series.csv", "T_28", 7, [0.00999864, 5.50916, 100, 1.30469]),
        ("xanthan_gellan_rheoplus.xlsx", 1, 8, [0.0102, 155, 100, 0.207]),
        ("xanthan_gellan_rheoplus.xlsx", 2, 8, [0.00989, 64.5, 100, 0.208]),
        ("xanthan_gellan_rheoplus.xlsx", 3, 8, [0.0102, 182, 100, 0.202]),
        ("xanthan_gellan_rheoplus.xlsx", 4, 8, [0.00984, 276, 100, 0.778]),
        ("trios_two_flow_sweeps.xls", 1, 2, [100, 0.00785575, 0.00999943, 2.0586]),
        ("rheocompass_eleven_tests_utf16.csv", 10, 11, [0.01, 0.0594, 100, 0.0367]),
    ],
)
def test_instruments_later_curves(corpus, name, curve, count, ends):
    with pytest.raises(ValueError, match=f"holds {count} curves"):
        jf.read_flow_curve(corpus / "rheology" / name)
    found = jf.read_flow_curve(corpus / "rheology" / name, curve)
    assert_allclose(np.c_[found.shear_rate, found.viscosity][[0, -1]].ravel(), ends, rtol=5e-6)

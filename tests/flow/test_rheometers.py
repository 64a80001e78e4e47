"""The meshes of rheometers: their shapes, and the accuracy of their defaults."""

import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close

import jaxfem as jf

pytestmark = pytest.mark.unoptimised

FREE, INDICES = {"surface": jf.Slip(), "axis": jf.Slip()}, (0.2, 0.5, 1.0)
DIE = {"inlet": jf.FlowRate(1e-8), "outlet": jf.Pressure(0), "axis": jf.Slip()}
DIE |= {"barrel": jf.NoSlip(), "die": jf.NoSlip()}


@hypothesis.given(*[st.floats(1e-4, 1e-1)] * 4)
@hypothesis.settings(max_examples=5)
def test_volumes_and_areas(a, b, c, d):
    die, cell = jf.capillary_die(a, b, a + c, d), jf.couette_cell(a, a + c, b, d)
    plates, cone = jf.parallel_plates(a, b), jf.cone_plate(a, 0.1, a * np.tan(0.1) / 4)
    found = [die.volume(), *map(die.area, ("inlet", "barrel", "die", "outlet"))]
    found += [cell.volume(), *map(cell.area, ("bob", "cup", "surface"))]
    found += [plates.volume(), plates.area("upper"), cone.volume(), cone.area("plate")]
    wide = (a + c) ** 2
    expected = [wide * d + a**2 * b, wide, 2 * (a + c) * d + wide - a**2, 2 * a * b, a**2]
    expected += [
        wide * (b + d) - a**2 * b,
        a**2 + 2 * a * b,
        wide + 2 * (a + c) * (b + d),
        wide - a**2,
    ]
    expected += [a**2 * b, a**2, a**3 * np.tan(0.1) * (2 + 1 / 64) / 3, a**2]
    np.testing.assert_allclose(found, np.pi * np.array(expected), rtol=1e-9)


def test_dimensions_are_differentiated_and_batched_and_levels_refine():
    volume = lambda radius, length: jf.capillary_die(radius, length, 3.0, 1.0).volume()
    slopes = jax.jit(jax.vmap(jax.grad(volume), (0, None)))(jnp.array([1.0, 2.0, 4.0]), 5.0)
    assert_close(slopes[:2], 10 * np.pi * np.array([1, 2]), 1e-12)
    assert np.isnan(jax.jit(volume)(4.0, 5.0))
    assert_close(
        jax.grad(lambda a: jf.cone_plate(1, a, 1e-9).volume())(0.1),
        2 * np.pi / 3 / np.cos(0.1) ** 2,
        1e-9,
    )
    assert (
        jf.parallel_plates(1, 0.1, level=2).num_cells == 16 * jf.parallel_plates(1, 0.1).num_cells
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: jf.capillary_die(1, 0, 5), "length must be positive"),
        (lambda: jf.capillary_die(5, 1, 5), "radius must be less than barrel_radius"),
        (lambda: jf.couette_cell(2, 1, 5), "bob_radius must be less than cup_radius"),
        (lambda: jf.cone_plate(0.025, 2), "angle is in radians"),
        (lambda: jf.cone_plate(0.025, 0.03, 50), "truncation must be less than the gap at the rim"),
        (lambda: jf.parallel_plates(1, [1, 2]), "gap must be one number"),
        (lambda: jf.parallel_plates(1, 1, level=40), "Lower level=40"),
    ],
)
def test_impossible_dimensions_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def torque(mesh, turning, still, n, degree=2):
    walls = {turning: jf.Rotating(2), still: jf.NoSlip()}
    solution = jf.Flow(mesh, FREE | walls, 0, degree, swirl=True).solve(jf.PowerLaw(10, n))
    assert_close(solution.torque(still), -solution.torque(turning), 1e-4)
    return solution.torque(still)


@pytest.mark.slow
def test_the_torque_of_parallel_plates():
    for n, gap in zip(INDICES * 2, [1e-3] * 3 + [5e-5, 1e-2, 1e-2], strict=True):
        exact = 2 * np.pi * 0.025**3 * 10 * (2 * 0.025 / gap) ** n / (3 + n)
        assert_close(torque(jf.parallel_plates(0.025, gap), "upper", "lower", n), exact, 1e-5)


@pytest.mark.slow
def test_the_torque_of_a_cone():
    for n, degrees in zip(INDICES * 2, [1, 1, 1, 4, 0.5, 4], strict=True):
        angle = np.radians(degrees)
        exact = 2 * np.pi / 3 * 0.025**3 * 10 * (2 / angle) ** n  # as the angle tends to 0
        assert_close(
            torque(jf.cone_plate(0.025, angle), "cone", "plate", n), exact, 2e-5 + angle**2 / 2
        )


@pytest.mark.slow
def test_the_default_couette_cell_is_accurate():
    for n in INDICES:
        for sizes in (0.01, 0.02, 0.03), (0.0133, 0.0145, 0.04, 0.005), (0.005, 0.04, 0.01):
            coarse, fine = (
                torque(jf.couette_cell(*sizes, level=i), "bob", "cup", n, 2 + i) for i in (0, 1)
            )
            assert_close(coarse, fine, 4.5e-3)


def pressure_drop(sizes, n, level=0):
    mesh = jf.capillary_die(*sizes, level=level)
    solution = jf.Flow(mesh, DIE, 0, 2 + level).solve(jf.PowerLaw(1e4, n))
    return -solution.force("inlet")[0] / mesh.area("inlet")


@pytest.mark.slow
def test_the_default_die_is_accurate():
    for n in INDICES:
        for sizes in (5e-4, 2e-2, 7.5e-3), (1e-3, 2e-3, 6e-3), (2.5e-4, 2.5e-4, 7.5e-3):
            assert_close(pressure_drop(sizes, n), pressure_drop(sizes, n, 1), 4.5e-3)
    for ratio, loss in (4, 0.5635), (10, 0.5793):
        stress = 4 * 1e4 * 1e-8 / np.pi  # in a die of radius 1
        developed = 2 * stress * (5 + 3 * ratio / ratio**4)
        excess = pressure_drop((1, 5, ratio, 3 * ratio), 1.0) - developed
        assert_close(excess / (2 * stress), loss, 5e-3)

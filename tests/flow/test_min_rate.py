"""A flow regularises a power law or a yield stress by its own scales, and to under 0.1%."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close, central_differences, everywhere

import jaxfem as jf

pytestmark = [pytest.mark.slow, pytest.mark.unoptimised]

ICE, PASTE = jf.PowerLaw(4.8e-24 ** (-1 / 3), 1 / 3), jf.HerschelBulkley(50, 20, 0.4)
STRIP = jf.box((1, 44), periodic=[0])


def half_channel(height, force, density=0):
    mesh = STRIP.transform(lambda x: height * x)
    walls = {"ymin": jf.NoSlip(), "ymax": jf.Slip()}
    return jf.Flow(mesh, walls, density, degree=3, body_force=[force, 0])


def peak(solution):
    return solution.velocity_field.array[:, 0].max()


def exact_peak(law, height, force):
    excess, power = force * height - getattr(law, "yield_stress", 0), 1 + 1 / law.n
    return float(law.consistency / force * (excess / law.consistency) ** power / power)


@pytest.mark.parametrize(
    ("law", "height", "force"),
    [
        (ICE, 200, 441.45),
        (jf.PowerLaw(1e4, 0.15), 1e-4, 1e9),
        (jf.PowerLaw(1e-3, 1.8), 1, 1e-20),
        (PASTE, 0.01, 5500),
        (PASTE, 0.01, 5e4),
        (jf.HerschelBulkley(50, 1e-2, 1), 0.01, 6875),
        (jf.HerschelBulkley(0, 20, 0.4), 0.01, 5500),
    ],
)
def test_a_half_channel_has_its_closed_form(law, height, force):
    solution = half_channel(height, force).solve(law)
    assert peak(solution) == pytest.approx(exact_peak(law, height, force), 1e-3, 0)
    assert solution.force("ymin")[0] == pytest.approx(force * height**2, 1e-6, 0)


def test_below_its_yield_stress_a_paste_rests():
    flowing = exact_peak(PASTE, 0.01, 5500)
    for force in 0, 2500, 4950:
        assert abs(peak(half_channel(0.01, force).solve(PASTE))) < 1e-9 * flowing


def test_a_shifted_law_is_regularised_and_a_given_min_rate_stays():
    flow = half_channel(0.01, 5500)
    cold = flow.solve(jf.TemperatureShift(PASTE, 1e5))
    assert peak(cold) == pytest.approx(exact_peak(PASTE, 0.01, 5500) / 1e5, 1e-3, 0)
    creeping = flow.solve(jf.HerschelBulkley(50, 20, 0.4, min_rate=1e-3))
    assert peak(creeping) == pytest.approx(1.72e-5, 5e-3)


def test_derivatives_are_those_of_the_values_in_a_batch():
    flow = half_channel(0.01, 7000)
    speed = jax.jit(jax.vmap(jax.value_and_grad(lambda law: peak(flow.solve(law)))))
    twice = lambda law: jax.tree.map(lambda leaf: jnp.array([leaf, 1.1 * leaf]), law)
    slopes = jax.tree.map(lambda leaf: leaf[0], speed(twice(PASTE))[1])
    differences = central_differences(lambda law: speed(twice(law))[0][0], PASTE, 1e-4)
    assert_close(np.array(jax.tree.leaves(slopes)) / differences[:, 0], np.ones(3), 1e-4)


def test_a_paste_starts_stops_in_finite_time_and_starts_again():
    flow = half_channel(0.01, 0, density=1e3)
    pulses = lambda t: jnp.array([jnp.where((t < 0.205) | (t > 0.305), 1e4, 0), 0])
    speeds = flow.evolve(PASTE, None, 0.01, 50, peak, body_force=pulses)[1]
    steady = exact_peak(PASTE, 0.01, 1e4)
    assert_close(speeds[np.array([19, 29, 49])], [steady, 0, steady], 1e-3)


def test_a_cavity_is_solved_from_rest():
    mesh, law = jf.box((8, 8)), jf.HerschelBulkley(1, 1, 0.5)
    flow = jf.Flow(mesh, everywhere(mesh, jf.NoSlip()) | {"ymax": jf.Velocity([1, 0])})
    solution = flow.solve(law)
    sharper = jf.HerschelBulkley(1, 1, 0.5, min_rate=1e-7)
    assert_close(
        solution.velocity_field, flow.solve(sharper, initial=solution).velocity_field, 1e-3
    )
    assert solution.steps <= 40


@pytest.mark.parametrize("kind", ["carreau", "yield"])
def test_units_change_neither_the_answer_nor_the_steps(kind):
    """Lengths and stresses are so many times their numbers in SI, and times too."""
    metres = jf.cylinder_channel()

    def solved(length, stress, time):
        law = {
            "carreau": jf.Carreau(2 * stress * time, 1e-3 * stress * time, 3 * time, 0.4),
            "yield": jf.HerschelBulkley(0.3 * stress, 2 * stress * time**0.6, 0.6),
        }[kind]
        mesh = metres.transform(lambda x: length * x)
        ends = {"inlet": jf.FlowRate(0.05 * length**2 / time), "outlet": jf.Pressure(1e5 * stress)}
        density = 1e3 * stress * (time / length) ** 2
        solution = jf.Flow(mesh, everywhere(mesh, jf.NoSlip()) | ends, density).solve(law)
        return solution.velocity_field.array * time / length, int(solution.steps)

    expected, steps = solved(1.0, 1.0, 1.0)
    for units in (1e6, 1.0, 1.0), (1e-3, 1e-6, 1.0), (1.0, 1e-6, 1e-7):
        found = solved(*units)
        assert_close(found[0], expected, 1e-7)
        assert found[1] == steps


def test_in_a_users_equation_a_power_law_is_exact_and_a_yield_stress_is_named():
    point = lambda u, du, x, known: (-known[1], known[0].viscosity(du @ du) * du)
    solve = lambda law, height, force: jf.solve(
        jf.Operator(jf.Space(jf.box(44).transform(lambda x: height * x), 3), point),
        (law, force),
        {"xmin": 0},
    )
    assert solve(ICE, 200, 441.45).value.max() == pytest.approx(exact_peak(ICE, 200, 441.45), 1e-4)
    with pytest.raises(RuntimeError, match="give it a `min_rate`"):
        solve(PASTE, 0.01, 5500.0)

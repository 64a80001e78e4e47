"""A flow that loses mass, or that a net force or torque would speed up for ever, is refused."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from support import assert_close, everywhere

import jaxfem as jf

pytestmark = [pytest.mark.slow, pytest.mark.unoptimised]

WATER = jf.Newtonian(1.0)


def test_a_cavity_must_not_be_filled():
    mesh = jf.box((4, 4))
    ends = {"ymax": jf.Velocity([1, 0]), "xmin": jf.FlowRate(0), "xmax": jf.FlowRate(0)}
    flow = jf.Flow(mesh, ends | {"ymin": jf.NoSlip()})
    solve = lambda a, b: flow.solve(WATER, {"xmin": jf.FlowRate(a), "xmax": jf.FlowRate(-b)})
    assert solve(0, 0).converged
    assert solve(1, 1).flow_rate("xmax") == pytest.approx(1)
    for rates in (0.002, 0), (2e-5, 0), (1, 0.985), (1, 0.999):
        with pytest.raises(RuntimeError, match="what enters does not equal what leaves"):
            solve(*rates)


def test_profiles_must_balance_as_they_are_given_not_as_they_are_interpolated():
    mesh = jf.box((3, 3))
    sine = jf.Velocity(lambda x: jnp.array([np.pi / 2 * jnp.sin(np.pi * x[1]), 0]))
    profile = lambda q, x: jnp.array([6 * q * x[1] * (1 - x[1]), 0])
    parabola = lambda q: jf.Velocity(Partial(profile, q))
    flow = jf.Flow(mesh, everywhere(mesh, jf.NoSlip()) | {"xmin": sine, "xmax": parabola(1.0)})
    assert flow.solve(WATER, throw=False).converged
    assert not flow.solve(WATER, {"xmax": parabola(0.999)}, throw=False).converged


def test_a_plug_between_walls_loses_a_sixth_of_a_cell_at_each():
    mesh = jf.box((2, 4))
    ends = {"xmin": jf.Velocity([1, 0]), "xmax": jf.Pressure(0)}
    solution = jf.Flow(mesh, everywhere(mesh, jf.NoSlip()) | ends).solve(WATER)
    assert solution.flow_rate("xmax") == pytest.approx(1 - 2 / 24)


def ring(degree):
    """Of radii 1 and 2 about (3, 0), with cells of unequal length."""

    def turn(x):
        angle = x[0] + 0.2 * jnp.sin(x[0])
        return (1 + x[1]) * jnp.array([jnp.cos(angle), jnp.sin(angle)]) + jnp.array([3, 0])

    return jf.box((32, 6), upper=(2 * np.pi, 1), periodic=[0]).transform(turn, degree)


def swirl(strengths, x):
    """A force along circles. Of the two parts, only the first has a torque."""
    arm = x - jnp.array([3, 0])
    along = strengths[0] + strengths[1] * ((arm**2).sum() - 2.8)
    return along * jnp.array([-arm[1], arm[0]])


@pytest.mark.parametrize(("degree", "name"), [(1, "direct"), (2, "multigrid")])
def test_a_ring_with_slip_walls_has_no_spin_and_refuses_a_torque(degree, name):
    mesh = ring(degree)

    def solve(*strengths):
        force = Partial(swirl, jnp.array(strengths))
        flow = jf.Flow(mesh, everywhere(mesh, jf.Slip()), 0, body_force=force, preconditioner=name)
        return flow.solve(WATER)

    with pytest.raises(RuntimeError, match="net force and torque must be zero"):
        solve(1.0, 0.0)
    if degree > 1:
        # (r³ ω′)′ = −r³ (r² − 2.8), with no stress at the walls and no angular momentum.
        r = np.linspace(1, 2, 2001)
        spin = -(r**4) / 24 + 0.35 * r**2 + (0.7 - 1 / 6) / (2 * r**2)
        spin -= np.trapezoid(spin * r**3, r) / np.trapezoid(r**3, r)
        speeds = solve(0.0, 1.0).velocity(mesh.locate(np.c_[3 + r[::500], np.zeros(5)]))[:, 1]
        assert_close(speeds, (spin * r)[::500], 1e-2)


def test_a_slanted_channel_with_slip_walls_refuses_a_push():
    slant = np.array([[0.8, -0.6], [0.6, 0.8]])
    mesh = jf.box((3, 2)).transform(lambda x: slant @ x)
    ends = {"xmin": jf.Pressure(1), "xmax": jf.Pressure(1)}
    flow = jf.Flow(mesh, everywhere(mesh, jf.Slip()) | ends)
    assert abs(flow.solve(WATER).velocity_field.array).max() < 1e-12
    with pytest.raises(RuntimeError, match="net force"):
        flow.solve(WATER, {"xmin": jf.Pressure(1.001)})

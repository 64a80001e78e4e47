"""Flows in SI units, in single precision."""

import jax
import numpy as np
import pytest
from support import assert_close, everywhere

import jaxfem as jf

pytestmark = [pytest.mark.slow, pytest.mark.unoptimised]


@pytest.mark.parametrize("name", ["auto", "multigrid"])
def test_a_long_die_under_pressure_keeps_its_mass(name):
    with jax.enable_x64(False):
        mesh = jf.box((40, 6), upper=(0.02, 5e-4))
        ends = {"xmin": jf.Pressure(1e6), "xmax": jf.Pressure(0)}
        sides = {"ymin": jf.Slip(), "ymax": jf.NoSlip()}
        flow = jf.Flow(mesh, ends | sides, 0, axisymmetric=True, preconditioner=name)
        solution = flow.solve(jf.Carreau(1e3, 0, 0.01, 0.5))
        rates = -solution.flow_rate("xmin"), solution.flow_rate("xmax")
    # Rabinowitsch's integral, in float64.
    rate = np.linspace(0, 30, 30001)
    stress = 1e3 * rate * (1 + (0.01 * rate) ** 2) ** -0.25
    wall = np.linspace(0, 12500, 2001)
    exact = (
        np.pi * (5e-4 / 12500) ** 3 * np.trapezoid(wall**2 * np.interp(wall, stress, rate), wall)
    )
    assert_close(rates, [exact, exact], 1e-3)


def test_a_microchannel_is_differentiated_by_its_flow_rate():
    with jax.enable_x64(False):
        mesh = jf.box((1, 6, 3), upper=(1e-4, 1e-4, 2.5e-5))
        ends = {"xmin": jf.FlowRate(0), "xmax": jf.Pressure(0)}
        flow, tap = (
            jf.Flow(mesh, everywhere(mesh, jf.NoSlip()) | ends),
            mesh.locate([[0, 5e-5, 1e-5]]),
        )
        law, q = jf.Carreau(0.5, 1e-3, 0.02, 0.6), 1e-9 / 120
        drop = lambda q: flow.solve(law, {"xmin": jf.FlowRate(q)}).pressure(tap)[0]
        both = jax.jit(lambda q: (*jax.jvp(drop, (q,), (1.0,)), jax.grad(drop)(q)))
        _, forward, backward = both(q)
        difference = (both(1.02 * q)[0] - both(0.98 * q)[0]) / (0.04 * q)
    assert_close([forward, backward], [difference, difference], 2e-3)


def test_a_shear_flow_has_no_pressure_and_a_power_law_its_profile():
    with jax.enable_x64(False):
        mesh = jf.box((12, 12), upper=1e-3, periodic=[0])
        flow = jf.Flow(mesh, {"ymin": jf.NoSlip(), "ymax": jf.Velocity([0.1, 0])}, 1e3)
        middle = mesh.locate([[2e-4, 3e-4]])
        for law in jf.PowerLaw(2, 0.4), jf.HerschelBulkley(50, 20, 0.4):
            assert_close(flow.solve(law).velocity(middle), [0.03, 0], 1e-3)

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import brentq
from support import everywhere

import jaxfem as jf

pytestmark = pytest.mark.slow


def steep_laws(*viscosities):
    """With η₀/η∞ = 10⁴, and each of these viscosities at the shear rate 1."""
    for eta, n, time in itertools.product(viscosities, (0.2, 0.5, 1.5), (1.0, 1e2, 1e4)):
        scale = eta / jf.Carreau(1, 1e-4, time, n)(1.0)
        yield jf.Carreau(scale, scale * 1e-4, time, n)


def lid_driven(cells, **options):
    mesh = jf.box((cells, cells))
    return jf.Flow(mesh, everywhere(mesh, jf.NoSlip()) | {"ymax": jf.Velocity([1, 0])}, **options)


def channel_rate(law, gradient):
    """For height 1, by Rabinowitsch's integral over the shear rate."""
    eta_0, eta_inf, time, n = map(float, jax.tree.leaves(law))
    stress = lambda g: g * (eta_inf + (eta_0 - eta_inf) * (1 + (time * g) ** 2) ** ((n - 1) / 2))
    wall = brentq(lambda g: stress(g) - gradient / 2, 0, 1e6)
    return wall / 4 * (1 - quad(lambda s: (stress(s * wall) / stress(wall)) ** 2, 0, 1)[0])


@pytest.mark.unoptimised
def test_steep_laws_in_a_channel():
    mesh = jf.box((2, 24))
    ends = {"xmin": jf.Pressure(4), "xmax": jf.Pressure(0)}
    flow = jf.Flow(mesh, everywhere(mesh, jf.NoSlip()) | ends)
    for law in steep_laws(5, 1):
        solution = flow.solve(law)
        assert solution.flow_rate("xmax") == pytest.approx(channel_rate(law, 4), 1e-3)
        assert solution.steps <= 15


def test_steep_laws_and_fast_flow_in_a_cavity():
    flow = lid_driven(12, streamline_diffusion=0.0)
    assert max(flow.solve(law).steps for law in steep_laws(10, 0.01)) <= 25
    # At Re 10⁴ this mesh has no steady flow unless the convection is damped.
    thin = jf.Carreau(1e-4, 1e-4, 1, 1)
    with pytest.raises(RuntimeError, match=r"streamline_diffusion=1.*\[at 25% of the load\]"):
        flow.solve(thin)
    damped = jax.tree.map(lambda x: x + 1 if x is flow.streamline_diffusion else x, flow)
    assert abs(damped.solve(thin)._fields[0]).max() <= 1


def test_steep_laws_at_reynolds_1000_by_multigrid():
    flow = lid_driven(32, preconditioner="multigrid")
    laws = [jf.Carreau(10, 1e-3, time, n) for n in (0.2, 0.5) for time in (1.0, 1e2, 1e4, 1e6)]
    laws += [jf.Carreau(1e-3, 1e-7, time, 1.5) for time in (0.01, 1.0, 1e4)]
    hardest, law = max(((flow.solve(law), law) for law in laws), key=lambda pair: pair[0].steps)
    by_lu = lid_driven(32, preconditioner="direct").solve(law)
    assert hardest.force("ymax")[0] == pytest.approx(float(by_lu.force("ymax")[0]), 1e-7)


def test_a_yield_stress_leaves_the_bottom_of_a_cavity_at_rest():
    flow = lid_driven(8)
    solution = flow.solve(jf.HerschelBulkley(2, 1, 1, min_rate=1e-4))
    assert abs(solution.velocity(flow.mesh.locate([[0.1, 0.1], [0.9, 0.1]]))).max() < 1e-4
    assert solution.steps <= 30


def test_continuation_finds_the_flow_over_a_step():
    """Gartling (1990): at Re 800 the flow reattaches 6.10 channel heights downstream."""
    mesh = jf.box((36, 10), upper=(15, 1))
    inflow = lambda x: jnp.array([jnp.maximum(24 * (x[1] - 0.5) * (1 - x[1]), 0), 0])
    ends = {"xmin": jf.Velocity(inflow), "xmax": jf.Pressure(0)}
    solution = jf.Flow(mesh, everywhere(mesh, jf.NoSlip()) | ends, degree=3).solve(
        jf.Newtonian(1 / 800)
    )
    x = np.linspace(2, 8, 601)
    near_wall = solution.velocity(mesh.locate(np.c_[x, np.full_like(x, 1e-4)]))[:, 0]
    assert x[near_wall < 0].max() == pytest.approx(6.10, 0.02)

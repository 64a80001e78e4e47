"""Recover a rod's thermal conductivity from two thermocouples, by a fit through time steps.

A steel rod at 900 K is quenched in a bath at 300 K. The readings are simulated: the exact series
for a long rod, with noise of 0.5 K. The mesh is the rod's section around its axis, in metres.
"""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize, special

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

RADIUS, CAPACITY, TRANSFER = 0.01, 7900 * 500.0, 2000.0  # m, J/(m³ K) and W/(m² K)
HOT, BATH, DT, STEPS, NOISE = 900.0, 300.0, 0.1, 200, 0.5
RADII = np.array([0.0, 0.007])


def exact_readings(conductivity):
    """Return the temperatures at both radii after each second."""
    biot, t = TRANSFER * RADIUS / conductivity, np.arange(1, 21)[:, None, None]
    brackets = zip([0, *special.jn_zeros(1, 19)], special.jn_zeros(0, 20), strict=True)
    mismatch = lambda z: z * special.j1(z) - biot * special.j0(z)
    z = np.array([optimize.brentq(mismatch, *bracket) for bracket in brackets])
    modes = 2 * biot / (z**2 + biot**2) / special.j0(z) * special.j0(np.outer(RADII / RADIUS, z))
    decay = np.exp(-(z**2) * conductivity / CAPACITY * t / RADIUS**2)
    return BATH + (HOT - BATH) * (modes * decay).sum(2)


def conduction(u, grad_u, x, params):
    return 0, params["conductivity"] * grad_u


def cooling(u, x, normal, params):
    return TRANSFER * (u - BATH)


def main():
    mesh = jf.box((1, 4), upper=(0.005, RADIUS)).revolved()
    op = jf.Operator(jf.Space(mesh, 3), conduction, boundary={"ymax": cooling})
    thermocouples = mesh.locate(np.c_[[0.0025, 0.0025], RADII])

    def readings(params):
        observe = lambda u, t: op.space.evaluate(u, thermocouples)
        _, temperatures = jf.evolve(op, HOT, DT, STEPS, params, mass=CAPACITY, observe=observe)
        return temperatures[9::10]

    measured = exact_readings(15.0) + np.random.default_rng(0).normal(0, NOISE, (20, 2))
    result = jf.fit(readings, {"conductivity": jnp.array(40.0)}, measured, sigma=NOISE)
    print(result)
    return result


if __name__ == "__main__":
    main()

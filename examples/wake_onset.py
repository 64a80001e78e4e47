"""Find the Reynolds number at which the wake of a cylinder in a channel starts to shed vortices.

There a pair of eigenvalues crosses the imaginary axis. Newton's method finds the crossing, from
the derivative of an eigenvalue through the steady flow.
"""

import jax
import jax.numpy as jnp

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

SPEED, DIAMETER = 0.2, 0.1  # the mean inflow, and the cylinder's

inflow = lambda x: jnp.array([6 * SPEED * x[1] * (0.41 - x[1]) / 0.41**2, 0.0])
walls = {"walls": jf.NoSlip(), "cylinder": jf.NoSlip()}
ends = {"inlet": jf.Velocity(inflow), "outlet": jf.Pressure(0.0)}
flow = jf.Flow(jf.cylinder_channel(), ends | walls, degree=5)


def decay_rate(reynolds):
    """Return the eigenvalue nearest to a guess of the frequency, in units of speed / diameter."""
    steady = flow.solve(jf.Newtonian(SPEED * DIAMETER / reynolds))
    return flow.eigenpairs(steady, 1, near=1.7j * SPEED / DIAMETER).values[0] * DIAMETER / SPEED


def main():
    reynolds = 48.0
    for _ in range(2):
        rate, slope = jax.jvp(decay_rate, (reynolds,), (1.0,))
        print(f"At Re = {reynolds:.2f}, a disturbance decays at the rate {rate:.4f}")
        reynolds -= float(rate.real / slope.real)
    print(f"Shedding begins at Re = {reynolds:.2f}, with ωD/U = {rate.imag:.3f}")
    return reynolds, float(rate.imag)


if __name__ == "__main__":
    main()

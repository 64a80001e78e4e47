"""Fit the diffusivity of a dye that a shear-thinning flow carries along a microchannel.

The data are simulated: one image of the dye for D = 4e-10 m²/s, with Gaussian noise. They come from
the same grid as the fit. Real data need a grid on which the scheme's own diffusivity along the
flow, up to |u|h/2, does not matter.
"""

import jax
import jax.numpy as jnp

import jaxfem as jf
from jaxfem.transport import Grid, Species, Transport

jax.config.update("jax_enable_x64", True)

LENGTH, HEIGHT, SPACING = 400e-6, 100e-6, 5e-6
DIFFUSIVITY, NOISE = 4e-10, 0.005


def channel_flow():
    mesh = jf.box((4, 4), upper=(LENGTH, HEIGHT), periodic=(0,))
    walls = {"ymin": jf.NoSlip(), "ymax": jf.NoSlip()}
    flow = jf.Flow(mesh, walls, density=1000, degree=3, body_force=jnp.array([1500.0, 0.0]))
    blood = jf.Carreau(eta_0=0.056, eta_inf=0.00345, relaxation_time=3.313, n=0.3568)
    return mesh, flow.solve(blood)


def dye(x):
    return jnp.exp(-jnp.sum((x - jnp.array([LENGTH / 4, HEIGHT / 2])) ** 2) / 15e-6**2)


def main():
    mesh, solution = channel_flow()
    # One row of cells below the channel closes the periodic grid.
    grid = Grid((80, 21), SPACING, lower=(0, -SPACING))
    velocity = solution.velocity(mesh.locate(grid.centres(), outside="nan"))
    walls = jnp.isnan(velocity[:, 0])

    def image(species):
        transport = Transport(grid, species, walls=walls, velocity=velocity)
        return transport.advance(dye, dt=0.005, steps=200)

    noise = NOISE * jax.random.normal(jax.random.key(0), grid.cells)
    result = jf.fit(image, Species(1e-10), image(Species(DIFFUSIVITY)) + noise, sigma=NOISE)
    peak = float(jnp.nanmax(velocity))
    print(f"Peak speed: {peak:.3g} m/s")
    print(f"D = {result.params.diffusivity:.4g} ± {result.std.diffusivity:.2g} m²/s")
    print(f"The simulated data had D = {DIFFUSIVITY:.4g} m²/s")
    return peak, result


if __name__ == "__main__":
    main()

"""Which body of revolution, of a given volume, has the least drag in creeping flow?

The gradient of the drag by the shape's coefficients comes from `jax.grad`, through `mesh.transform`
and the solve. The body becomes twice as long as it is wide, with 4.5% less drag than a sphere.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

MODES = 4
FAR = 1e4  # the radius of the vessel, whose wall then adds 0.02% to the drag
SQUARE = jf.box((12, 12))


def outline(coefficients, angle):
    """The distance of the surface from the centre, scaled to the volume of the unit sphere."""
    distance = lambda angle: jnp.exp(coefficients @ jnp.cos(2 * np.arange(1, MODES + 1) * angle))
    cosines, weights = np.polynomial.legendre.leggauss(32)
    return distance(angle) / (weights @ jax.vmap(distance)(np.arccos(cosines)) ** 3 / 2) ** (1 / 3)


def relative_drag(coefficients):
    """Relative to Stokes's 6πηRU for the sphere."""

    def around_body(x):
        angle, out = np.pi * x[0], x[1] * (1 + 2 * x[1]) / 3
        distance = outline(coefficients, angle) ** (1 - out) * FAR**out
        return distance * jnp.array([jnp.cos(angle), jnp.sin(angle)])

    mesh = SQUARE.transform(around_body, degree=3)
    axis = {"xmin": jf.Slip(), "xmax": jf.Slip()}
    walls = {"ymin": jf.Velocity([-1, 0]), "ymax": jf.NoSlip()}
    flow = jf.Flow(mesh, axis | walls, density=0, degree=3, axisymmetric=True)
    return flow.solve(jf.Newtonian(1)).force("ymin")[0] / (6 * np.pi)


def main():
    objective, sphere = jax.jit(jax.value_and_grad(relative_drag)), np.zeros(MODES)
    best = minimize(objective, sphere, jac=True, method="BFGS", tol=1e-5)
    first = float(objective(sphere)[0])
    slenderness = float(outline(best.x, 0) / outline(best.x, np.pi / 2))
    print(f"Drag over Stokes's: {first:.4f} for the sphere, {best.fun:.4f} after {best.nit} steps")
    print(f"Length over width: {slenderness:.2f}")

    figure, ax = plt.subplots(layout="constrained")
    angles = np.linspace(0, 2 * np.pi, 300)
    for label, coefficients in ("sphere", sphere), ("least drag", best.x):
        distance = jax.vmap(outline, (None, 0))(coefficients, angles)
        ax.plot(distance * np.cos(angles), distance * np.sin(angles), label=label)
    ax.set(aspect="equal", xlabel="along the motion")
    ax.legend()
    figure.savefig("shape_optimisation.png", dpi=150)
    plt.close(figure)
    print("Saved shape_optimisation.png")
    return first, best.fun, slenderness


if __name__ == "__main__":
    main()

"""Solve Laplace's equation on an L, refining only the cells at its re-entrant corner.

The exact solution r^(2/3) sin(2θ/3) has an infinite gradient there. Halving the corner's cells,
which leaves hanging nodes, gains as much as halving all cells would.
"""

import jax
import jax.numpy as jnp

import jaxfem as jf

jax.config.update("jax_enable_x64", True)


def bend(x):
    """Wrap [0, 2] × [0, 1] around the origin, to fill [−1, 1]² but for its fourth quadrant."""
    along, out = x
    first = jnp.array([1 - along * (1 + out), out])
    second = jnp.array([-out, (2 - along) * (1 + out) - 1])
    return jnp.where(along < 1, first, second)


def exact(x):
    angle = jnp.arctan2(-x[0] - x[1], x[1] - x[0]) + 3 * jnp.pi / 4  # cut outside the L
    return (x @ x) ** (1 / 3) * jnp.sin(2 * angle / 3)


def energy_error(u, grad_u, x):
    return jnp.sum((grad_u - jax.grad(exact)(x)) ** 2)


def main(levels=(0, 3, 6)):
    mesh, errors = jf.box((8, 4), upper=(2, 1)).transform(bend), []
    print("level  unknowns  error of ∇u")
    for level in range(max(levels) + 1):
        if level in levels:
            space = jf.Space(mesh, degree=3)
            dirichlet = dict.fromkeys(mesh.boundary_names, exact)
            u = jf.solve(jf.Helmholtz(space), dirichlet=dirichlet).value
            errors.append(float(jnp.sqrt(space.integrate(energy_error, u))))
            print(f"{level:5} {space.size:9} {errors[-1]:12.3e}")
        mesh = mesh.refine(lambda x, radius=0.3 / 2**level: jnp.linalg.norm(x) < radius)
    return errors


if __name__ == "__main__":
    main()

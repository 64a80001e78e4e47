"""Stretch a neo-Hookean block by half its length. Only its energy is written down.

The stress is the energy's gradient, and Newton's method derives the stiffness from that. The block
slides on three planes of symmetry, or is clamped at both ends, which takes more force.
"""

import jax
import jax.numpy as jnp

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

LAME = {"mu": 1.0, "lambda": 2.0}
STRETCH = 0.5
SLIDING = {
    "xmin": (0.0, None, None),
    "xmax": (STRETCH, None, None),
    "ymin": (None, 0.0, None),
    "zmin": (None, None, 0.0),
}
CLAMPED = SLIDING | {"xmin": 0.0, "xmax": (STRETCH, 0.0, 0.0)}


def energy(grad_u, lame):
    deformation = jnp.eye(3) + grad_u
    log_volume = jnp.log(jnp.linalg.det(deformation))
    shear = (jnp.sum(deformation**2) - 3) / 2 - log_volume
    return lame["mu"] * shear + lame["lambda"] / 2 * log_volume**2


def balance(u, grad_u, x, lame):
    return 0, jax.grad(energy)(grad_u, lame)


def main():
    space = jf.Space(jf.box((3, 3, 3)), degree=2, components=3)
    op, forces = jf.Operator(space, balance), {}
    for name, supports in {"sliding": SLIDING, "clamped": CLAMPED}.items():
        solution = jf.solve(op, LAME, supports)
        forces[name] = float(solution.reaction("xmax")[0])
        print(f"{name}: force {forces[name]:.6f} after {solution.steps} Newton steps")
    return forces


if __name__ == "__main__":
    main()

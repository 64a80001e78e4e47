"""Find the stiffest beam for half the material, by the SIMP method with optimality criteria.

This is the right half of a beam on two supports, loaded in the middle. Void is 10⁶ times softer
than solid. The cells' densities are an argument of one compiled step, so nothing compiles again.
"""

import jax
import jax.numpy as jnp

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

VOID, SHARE, POISSON = 1e-6, 0.5, 0.3
SUPPORTS = {"xmin": (0.0, None), "roller": (None, 0.0)}


def plane_stress(u, grad_u, x, young):
    strain = (grad_u + grad_u.T) / 2
    swelling = POISSON / (1 - POISSON) * jnp.trace(strain) * jnp.eye(2)
    return 0, young / (1 + POISSON) * (strain + swelling)


def beam(cells):
    """Return the operator of the beam under a unit load, and that of a filter for its density."""
    mesh = jf.box((3 * cells, cells), upper=(3, 1))
    mesh = mesh.name_boundary("roller", lambda x: (x[0] > 2.9) & (x[1] < 1e-9))
    mesh = mesh.name_boundary("load", lambda x: (x[0] < 0.1) & (x[1] > 1 - 1e-9))
    pressure = 1 / mesh.area("load")
    load = {"load": lambda u, x, normal, young: jnp.array([0, pressure])}
    smoothing = lambda u, grad_u, x, density: (u - density, 0.02**2 * grad_u)
    elasticity = jf.Operator(jf.Space(mesh, 1, components=2), plane_stress, boundary=load)
    return elasticity, jf.Operator(jf.Space(mesh, 1), smoothing, "lobatto")


def compliance(density, operators):
    elasticity, smoothing = operators
    filtered = smoothing.space.gather(jf.solve(smoothing, jf.PerCell(density)).value).mean(1)
    young = jf.PerCell(VOID + (1 - VOID) * filtered**3)
    solution = jf.solve(elasticity, young, SUPPORTS)
    return -jnp.vdot(elasticity(None, young), solution.value), solution.iterations


@jax.jit
def improve(density, operators):
    (work, iterations), slope = jax.value_and_grad(compliance, has_aux=True)(density, operators)
    low, high = jnp.maximum(density - 0.2, 0), jnp.minimum(density + 0.2, 1)
    moved = lambda price: jnp.clip(density * jnp.sqrt(jnp.maximum(-slope, 0) / price), low, high)

    def bisect(step, price):  # the price of material at which just the share is used
        return price * jnp.exp(jnp.sign(moved(price).mean() - SHARE) * 20 / 2.0**step)

    return moved(jax.lax.fori_loop(0, 50, bisect, 1.0)), work, iterations


def main(cells=40, steps=100):
    operators, density = beam(cells), jnp.full(3 * cells**2, SHARE, float)
    for step in range(1, steps + 1):
        density, work, iterations = improve(density, operators)
        if step in (1, 10, 30, steps):
            print(f"step {step:3}: compliance {work:.1f}, in {iterations} iterations")
    jf.write_vtu("beam.vtu", {"density": jf.PerCell(density)}, mesh=operators[0].space.mesh)
    return density


if __name__ == "__main__":
    main()

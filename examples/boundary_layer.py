"""Solve convection and diffusion with a thin layer, by a discontinuous Galerkin method.

The equation is b·∇u = ε Δu on the unit square, with b = (1, 0). Its solution is flat, but for a
layer of width ε at the outflow. Upwinding keeps the rest smooth, even where no cell resolves that.
"""

import jax
import jax.numpy as jnp

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

WIND, DEGREE = jnp.array([1.0, 0.0]), 3
PENALTY = 2 * (DEGREE + 1) ** 2


def exact(x, eps):
    return jnp.expm1((x[0] - 1) / eps) / jnp.expm1(-1 / eps)


def in_cells(u, grad_u, x, eps):
    return 0, eps * grad_u - WIND * u


def between_cells(u, grad_u, face, eps):
    """What flows from side 0 to side 1, and the term that keeps diffusion symmetric."""
    speed, jump = WIND @ face.normal, u[0] - u[1]
    carried = speed * jnp.where(speed > 0, u[0], u[1])
    flow = carried + eps * (PENALTY * jump / face.size - grad_u.mean(0) @ face.normal)
    return jnp.array([flow, -flow]), -eps * jump / 2 * jnp.stack([face.normal] * 2)


def at_the_ends(u, grad_u, face, eps):
    """The same, with the given value on the other side. This is Nitsche's method."""
    speed, given = WIND @ face.normal, exact(face.x, eps)
    carried = speed * jnp.where(speed > 0, u, given)
    flow = carried + eps * (2 * PENALTY * (u - given) / face.size - grad_u @ face.normal)
    return flow, -eps * (u - given) * face.normal


def main(eps=2e-3):
    faces = {"interior": between_cells, "xmin": at_the_ends, "xmax": at_the_ends}
    coarse = graded = jf.box((8, 2))
    for level in range(5):
        graded = graded.refine(lambda x, level=level: x[0] > 1 - 0.2 / 2**level)
    errors = []
    for mesh in coarse, graded:
        space = jf.Space(mesh, DEGREE, discontinuous=True)
        u = jf.solve(jf.Operator(space, in_cells, faces=faces), eps).value
        squares = lambda u, grad_u, x: (u - exact(x, eps)) ** 2 * jnp.array([x[0] < 0.75, True])
        errors.append(jnp.sqrt(space.integrate(squares, u, quadrature=12)))
        print(
            "{} cells: the error is {:.0e} upstream, {:.0e} in all".format(
                mesh.num_cells, *errors[-1]
            )
        )
    return jnp.array(errors)


if __name__ == "__main__":
    main()

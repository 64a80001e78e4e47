"""Carreau flow past a cylinder, written as an operator of your own in place of `Flow`.

It gets the same Picard steps, preconditioners and derivatives, so it is a start for other physics.
"""

import jax
import jax.numpy as jnp

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

FLUID = {"law": jf.Carreau(eta_0=0.02, eta_inf=0.001, relaxation_time=1.0, n=0.5), "density": 1.0}
CONDITIONS = {
    "inlet": {"v": lambda x: jnp.array([1.2 * x[1] * (0.41 - x[1]) / 0.41**2, 0.0])},
    "outlet": {"v": jf.Tangential(0.0)},  # the normal traction is free, so the pressure is 0
    "walls": {"v": 0.0},
    "cylinder": {"v": 0.0},
}


def navier_stokes(u, grad, x, fluid):
    strain = grad["v"] + grad["v"].T
    viscosity = fluid["law"].viscosity(jnp.sum(strain**2) / 2)
    source = {"v": fluid["density"] * grad["v"] @ u["v"], "p": -jnp.trace(grad["v"])}
    return source, {"v": viscosity * strain - u["p"] * jnp.eye(len(x))}


def flow_operator(mesh, degree=2):
    spaces = {
        "v": jf.Space(mesh, degree, components=mesh.dim),
        "p": jf.Space(mesh, degree - 1, discontinuous=True),
    }
    return jf.Operator(spaces, navier_stokes)


def drag_coefficient(fluid, op):
    # The reaction is the cylinder's force on the fluid, and the drag is the opposite.
    return -500 * jf.solve(op, fluid, CONDITIONS).reaction("cylinder")["v"][0]


def main():
    op = flow_operator(jf.cylinder_channel(), degree=4)
    drag, slopes = jax.jit(jax.value_and_grad(drag_coefficient))(FLUID, op)
    print(f"The drag coefficient is {drag:.4f}. Its derivatives are {slopes['law']}.")
    return drag, slopes["law"]


if __name__ == "__main__":
    main()

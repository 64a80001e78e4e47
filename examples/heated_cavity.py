"""Natural convection in a square cavity with a hot wall and a cold one, from rest.

Velocity, temperature and pressure are named fields of one operator. The solver finds for itself
which terms to lag in Picard's steps, and that the pressure is determined only up to a constant.
"""

import jax
import jax.numpy as jnp

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

WALLS = {
    "xmin": {"v": 0.0, "T": 1.0},
    "xmax": {"v": 0.0, "T": 0.0},
    "ymin": {"v": 0.0},  # without a condition on T, a wall is insulated
    "ymax": {"v": 0.0},
}


def boussinesq(u, grad, x, c):
    stress = c["Pr"] * (grad["v"] + grad["v"].T) - u["p"] * jnp.eye(2)
    lift = jnp.array([0, c["Ra"] * c["Pr"] * u["T"]])
    source = {"v": grad["v"] @ u["v"] - lift, "p": -jnp.trace(grad["v"]), "T": grad["T"] @ u["v"]}
    return source, {"v": stress, "T": grad["T"]}


def cavity(cells=10, degree=4):
    mesh = jf.box((cells, cells)).transform(lambda x: jnp.sin(jnp.pi / 2 * x) ** 2)  # fine at walls
    spaces = {
        "v": jf.Space(mesh, degree, components=2),
        "T": jf.Space(mesh, degree),
        "p": jf.Space(mesh, degree - 1, discontinuous=True),
    }
    return jf.Operator(spaces, boussinesq)


@jax.jit
def nusselt_number(rayleigh, op):
    """Return the heat that enters, its derivative by the Rayleigh number, and the fields."""

    def inflow(rayleigh):
        solution = jf.solve(op, {"Pr": 0.71, "Ra": rayleigh}, WALLS)
        return solution.reaction("xmin")["T"], solution.value

    return jax.jvp(inflow, (rayleigh,), (1.0,), has_aux=True)


def main():
    op, results = cavity(), {}
    for rayleigh in 1e4, 1e5, 1e6:
        nusselt, slope, fields = nusselt_number(rayleigh, op)
        results[rayleigh], power = (nusselt, slope), slope * rayleigh / nusselt
        print(f"Ra {rayleigh:.0e}: Nu {nusselt:.5f}, which goes as Ra^{power:.3f}")
    jf.write_vtu("cavity.vtu", op.fields(fields))
    return results


if __name__ == "__main__":
    main()

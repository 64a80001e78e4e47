"""Solve −Δu + 10 u / (0.05 + 2|x|²) = 1 in the unit cube, with u = 0 on its boundary.

This is the problem of deal.II's tutorial step-64. With multigrid, the number of iterations does not
grow with the mesh.
"""

import jax
import jax.numpy as jnp

import jaxfem as jf

jax.config.update("jax_enable_x64", True)


def helmholtz(u, grad_u, x, params):
    return 10 * u / (0.05 + 2 * x @ x) - 1, grad_u


def main(refinements=3):
    mesh, results = jf.box((1, 1, 1)), []
    print("cells  unknowns       ‖u‖  iterations")
    for _ in range(refinements):
        mesh = mesh.refine()
        space = jf.Space(mesh, degree=3)
        solution = jf.solve(
            jf.Operator(space, helmholtz),
            dirichlet=dict.fromkeys(mesh.boundary_names, 0.0),
            preconditioner="multigrid",
            method="cg",
        )
        norm = jnp.sqrt(space.integrate(lambda u, grad_u, x: u**2, solution.value))
        print(f"{mesh.num_cells:5} {space.size:9} {norm:.7f} {solution.iterations:11}")
        results.append((float(norm), int(solution.iterations)))
    return results


if __name__ == "__main__":
    main()

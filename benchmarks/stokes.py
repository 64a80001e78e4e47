"""Stokes flow in the unit cube with a known solution, by multigrid to 1e-8.

python benchmarks/stokes.py [LEVEL]

The default level, 4, has 25 million unknowns and needs a GPU.
"""

import sys

import jax
import jax.numpy as jnp
from timing import peak_memory, timed

import jaxfem as jf

jax.config.update("jax_enable_x64", True)


def velocity(x):
    slope = jax.grad(lambda x: jnp.prod(jnp.sin(jnp.pi * x) ** 2))(x)
    return jnp.cross(slope, jnp.ones(3))


def force(x):
    pressure = lambda x: jnp.prod(jnp.cos(jnp.pi * x))
    return jax.grad(pressure)(x) - jnp.trace(jax.hessian(velocity)(x), axis1=1, axis2=2)


def build(level, devices=None):
    mesh = jf.box((6, 6, 6))
    for _ in range(level):
        mesh = mesh.refine()
    walls = dict.fromkeys(mesh.boundary_names, jf.NoSlip())
    return jf.Flow(mesh, walls, 0, body_force=force, preconditioner="multigrid", devices=devices)


def solve(flow):
    solution = flow.solve(jf.Newtonian(1.0), rtol=1e-8)
    return solution.velocity_field.array, solution.iterations


def main(level=4):
    flow, set_up = timed(lambda: build(level))
    compiled, compiling = timed(lambda: jax.jit(solve).lower(flow).compile())
    runs = [timed(lambda: compiled(flow)) for _ in range(3)]
    (computed, iterations), running = min(runs, key=lambda run: run[1])
    error = abs(computed - jf.Space(flow.mesh, 2, 3).interpolate(velocity)).max()
    if not error < 0.2 / 8**level:
        raise SystemExit(f"The velocity is wrong by {error}")
    print(
        f"{flow.num_unknowns:,} unknowns, {iterations} iterations, error {error:.1e}; set-up "
        f"{set_up:.0f} s, compiling {compiling:.0f} s, solving {running:.2f} s: "
        f"{flow.num_unknowns / running / 1e6:.1f} million unknowns/s; {peak_memory():.1f} GB"
    )
    return compiled, flow


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

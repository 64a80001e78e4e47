"""Carreau flow as a user's `Operator`, beside `Flow`: a warm force and its gradient by the law.

    python benchmarks/own_operator.py [CASE ...]

The case `pipe` has 5.6 million unknowns, for a GPU.
"""

import functools
import runpy
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
from flow import narrow
from practical import BLOOD, MESHES
from timing import fastest_in_turn, print_header, print_row, require_agreement

import jaxfem as jf

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "own_flow.py"))


def bifurcation_coarse():
    """Like each case, it gives a mesh, a fluid, the inflow and its axis."""
    inflow = lambda x: jnp.array([0.14 * (1 - (x[1] ** 2 + x[2] ** 2) / 3e-3**2), 0, 0])
    return jf.read_mesh(MESHES / "bifurcation_coarse.msh"), BLOOD, 1060.0, inflow, 0


def pipe(level=4):
    inflow = lambda x: jnp.array([0, 0, 1 - 4 * (x[0] ** 2 + x[1] ** 2)])
    return jf.pipe(0.5, 2, level).transform(narrow), jf.Carreau(1, 0.05, 2, 0.5), 1.0, inflow, 2


CASES = {"bifurcation_coarse": bifurcation_coarse, "pipe": pipe}


def compiled(function, *arguments):
    gradient = jax.jit(jax.value_and_grad(function, has_aux=True))
    return functools.partial(gradient.lower(*arguments).compile(), *arguments)


def by_flow(mesh, law, density, inflow, axis):
    conditions = dict.fromkeys(mesh.boundary_names, jf.Pressure(0.0))
    conditions |= {"inlet": jf.Velocity(inflow), "walls": jf.NoSlip()}

    def force(law, flow):
        solution = flow.solve(law)
        return solution.force("walls")[axis], (solution.steps, solution.iterations)

    return compiled(force, law, jf.Flow(mesh, conditions, density))


def by_operator(mesh, law, density, inflow, axis):
    conditions = dict.fromkeys(mesh.boundary_names, {"v": jf.Tangential(0.0)})  # noqa: RUF024
    conditions |= {"inlet": {"v": inflow}, "walls": {"v": 0.0}}

    def force(law, op):
        solution = jf.solve(op, {"law": law, "density": density}, conditions)
        return -solution.reaction("walls")["v"][axis], (solution.steps, solution.iterations)

    return compiled(force, law, EXAMPLE["flow_operator"](mesh))


def report(name, flow, own):
    (expected, counts), (force, own_counts) = flow()[0], own()[0]
    require_agreement(force, expected, 2e-2)  # they share out the rim's forces differently
    seconds = fastest_in_turn(flow, own, rounds=3)
    steps = (f"{steps}, {iterations}" for steps, iterations in (counts, own_counts))
    print_row(name, *steps, *(f"{each:.3g}" for each in seconds), f"{seconds[1] / seconds[0]:.2f}")


def main(names):
    counts = "steps and iterations"
    print_header("Case", f"Flow: {counts}", f"Own: {counts}", "Flow, s", "Own, s", "Ratio")
    for name in names or CASES:
        case = CASES[name]()
        report(name, by_flow(*case), by_operator(*case))


if __name__ == "__main__":
    main(sys.argv[1:])

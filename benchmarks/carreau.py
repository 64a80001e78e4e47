"""The drag of Carreau flow past a cylinder and its gradient by the law, beside NGSolve, warm.

    python benchmarks/carreau.py

At each degree NGSolve gets the coarsest mesh that is as accurate as jaxfem's. Needs `ngsolve`.
"""

import functools
import os

os.environ["OMP_NUM_THREADS"] = "1"  # BLAS's idle threads would halve NGSolve's speed

import jax
import jax.numpy as jnp
import ngsolve as ng
import numpy as np
from ngsolve_flow import CylinderFlow
from timing import fastest_in_turn, print_header, print_row, timed

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

LAW = 0.02, 0.001, 1.0, 0.5
# The drag coefficient and its derivatives, from NGSolve at high order and central differences.
REFERENCE = np.array([29.64873654, 1320.129, 1958.412, -11.609865, 42.472070])
REFERENCE_ERROR = 5e-7


def error(results):
    return max(abs(np.array(jax.tree.leaves(results)) / REFERENCE - 1).max(), REFERENCE_ERROR)


def with_jaxfem(level, degree):
    inflow = jf.Velocity(lambda x: jnp.array([1.2 * x[1] * (0.41 - x[1]) / 0.41**2, 0.0]))
    walls = dict.fromkeys(["walls", "cylinder"], jf.NoSlip())
    conditions = {"inlet": inflow, "outlet": jf.Pressure(0.0), **walls}
    flow, law = jf.Flow(jf.cylinder_channel(level), conditions, degree=degree), jf.Carreau(*LAW)
    drag = lambda law, flow: 500 * flow.solve(law).force("cylinder")[0]
    run, compiling = timed(lambda: jax.jit(jax.value_and_grad(drag)).lower(law, flow).compile())
    return functools.partial(run, law, flow), flow.num_unknowns, compiling


def with_ngsolve(degree, tolerance):
    for size in 0.4 * 0.85 ** np.arange(25):
        flow = CylinderFlow(size, degree, LAW)

        def run(flow=flow):
            with ng.TaskManager():
                return flow.drag_and_gradient()

        if error(run()) <= tolerance:
            return run
    raise SystemExit(f"NGSolve does not come within {tolerance:.0e} at degree {degree}.")


def compare(level, degree):
    run, unknowns, compiling = with_jaxfem(level, degree)
    reached, degrees = error(run()), range(degree, 8)
    own, *peers = fastest_in_turn(run, *(with_ngsolve(k, reached) for k in degrees), rounds=3)
    print_row(
        f"{unknowns:,}",
        degree,
        f"{reached:.0e}",
        f"{compiling:.1f}",
        f"{own:.2f}",
        f"{peers[0] / own:.1f}",
        f"{min(peers) / own:.1f}, at degree {degrees[np.argmin(peers)]}",
    )


if __name__ == "__main__":
    ng.SetNumThreads(len(os.sched_getaffinity(0)))
    ours = "Unknowns", "Degree", "Error", "Compiling, s", "Warm, s"
    print_header(*ours, "× NGSolve at that degree", "× NGSolve at its best degree")
    for level, degree in (1, 2), (0, 4), (0, 5), (2, 3):
        compare(level, degree)

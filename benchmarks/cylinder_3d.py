"""The DFG 3D-1Z benchmark by multigrid, beside the values of Braack and Richter (2006).

python benchmarks/cylinder_3d.py [LEVEL [DEGREE]]
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from timing import timed

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

HEIGHT = 0.41
REFERENCE = {"drag": 6.185333, "lift": 0.009401, "Δp": 0.171007}
TOLERANCES = {"drag": 0.002, "lift": 0.03}


def inflow(x):
    return jnp.array([16 * 0.45 * jnp.prod(x[1:] * (HEIGHT - x[1:])) / HEIGHT**4, 0, 0])


def measure(flow, taps):
    solution = flow.solve(jf.Newtonian(0.001))
    forces, pressures = 500 / HEIGHT * solution.force("cylinder"), solution.pressure(taps)
    values = jnp.append(forces[:2], pressures[0] - pressures[1])
    return values, solution.steps, solution.iterations


def main(level=1, degree=2):
    mesh = jf.cylinder_channel(level, dim=3)
    ends = {"inlet": jf.Velocity(inflow), "outlet": jf.Pressure(0.0)}
    walls = dict.fromkeys(["walls", "cylinder"], jf.NoSlip())
    flow = jf.Flow(mesh, ends | walls, degree=degree, preconditioner="multigrid")
    taps = mesh.locate([[0.45, 0.2, HEIGHT / 2], [0.55, 0.2, HEIGHT / 2]])
    compiled = jax.jit(measure).lower(flow, taps).compile()
    (values, steps, iterations), running = timed(lambda: compiled(flow, taps))
    print(
        f"{flow.num_unknowns:,} unknowns, {steps} steps, {iterations} iterations, {running:.1f} s"
    )
    errors = dict(zip(REFERENCE, np.asarray(values) / list(REFERENCE.values()) - 1, strict=True))
    for (name, error), value in zip(errors.items(), values, strict=True):
        print(f"{name} {value:.6f}, off by {error:+.3%}")
    if any(abs(errors[name]) > limit for name, limit in TOLERANCES.items()):
        raise SystemExit("That misses the benchmark's tolerances.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

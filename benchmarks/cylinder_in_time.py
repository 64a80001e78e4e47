"""The DFG 2D-3 benchmark: a pulse of flow past a cylinder, which sheds vortices at its height.

python benchmarks/cylinder_in_time.py [STEPS [DEGREE [LEVEL]]]
"""

import sys
import time

import jax
import jax.numpy as jnp

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

# John (2004), and the relative errors that pass
REFERENCE = {"drag": (2.950921575, 0.005), "lift": (0.47795, 0.03), "Δp": (-0.1116, 0.03)}


def inlet(t):
    peak = 1.5 * jnp.sin(jnp.pi * t / 8)
    return {"inlet": jf.Velocity(lambda x: [4 * peak * x[1] * (0.41 - x[1]) / 0.41**2, 0])}


def main(steps=3200, degree=6, level=0):
    mesh = jf.cylinder_channel(level)
    rest = {"walls": jf.NoSlip(), "cylinder": jf.NoSlip(), "outlet": jf.Pressure(0)}
    flow, taps = jf.Flow(mesh, inlet(0) | rest, degree=degree), [[0.25, 0.2], [0.15, 0.2]]

    start, observe = time.process_time(), lambda solution: 20 * solution.force("cylinder")
    end, forces = flow.evolve(jf.Newtonian(1e-3), None, 8 / steps, steps, observe, inlet, rtol=1e-6)
    results = *forces.max(0).tolist(), float(jnp.diff(end.pressure(mesh.locate(taps)))[0])
    print(f"{flow.num_unknowns:,} unknowns, {steps} steps, {time.process_time() - start:.0f} CPU s")

    failed = []
    for result, (name, (reference, limit)) in zip(results, REFERENCE.items(), strict=True):
        print(f"{name:>5} {result:9.5f}, {result / reference - 1:+.2%} from {reference}")
        failed += [] if abs(result / reference - 1) <= limit else [name]
    if failed:
        raise SystemExit(f"Too far from the reference: {', '.join(failed)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

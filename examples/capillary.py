"""Fit a melt's Carreau law to a capillary rheometer's pressure drop against flow rate.

    python examples/capillary.py [MESH.msh]

The Gmsh mesh holds the barrel as well as the capillary, so the data need no correction for the
entrance or for the shape of the profile. They are simulated, with 1% of noise, for η₀ = 10,000
Pa·s, η∞ = 0, λ = 1 s and n = 0.35. `benchmarks/meshes/contraction.msh` is a finer mesh, for a GPU.
"""

import sys
import time
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

MESH = Path(__file__).with_name("capillary.msh")
TRANSDUCER = -10e-3, 7.5e-3  # in metres: on the barrel's wall, before the capillary starts at x = 0
FLOW_RATES = np.geomspace(1e-11, 1e-7, 8)  # m³/s, for apparent shear rates from 0.1 to 1,000 /s
MELT, NOISE = jf.Carreau(eta_0=1e4, eta_inf=0.0, relaxation_time=1.0, n=0.35), 0.01


@jax.jit
def pressure_drops(law, flow, transducer):
    """All the flow rates are solved as one batch."""
    drop = lambda q: flow.solve(law, {"inlet": jf.FlowRate(q)}).pressure(transducer)[0]
    return jax.vmap(drop)(FLOW_RATES)


def main(path=MESH):
    mesh = jf.read_mesh(path)
    ends = {"inlet": jf.FlowRate(0), "outlet": jf.Pressure(0)}
    sides = {"axis": jf.Slip(), "walls": jf.NoSlip()}
    flow = jf.Flow(mesh, ends | sides, density=0, axisymmetric=True)
    transducer = mesh.locate([TRANSDUCER])
    predict = lambda law: pressure_drops(law, flow, transducer)

    measured = predict(MELT) * np.random.default_rng(0).normal(1, NOISE, len(FLOW_RATES))
    start = jf.Carreau(eta_0=5e3, eta_inf=0.0, relaxation_time=0.3, n=0.5)
    began = time.perf_counter()
    result = jf.fit(predict, start, measured, NOISE * measured, fixed="eta_inf")
    seconds = time.perf_counter() - began
    print(result)
    print(f"With {flow.num_unknowns:,} unknowns the fit took {seconds:.1f} s, compiling included.")

    figure, ax = plt.subplots(layout="constrained")
    ax.loglog(FLOW_RATES, measured, "o", label="simulated measurements")
    ax.loglog(FLOW_RATES, predict(start), "--", color="grey", label="start")
    ax.loglog(FLOW_RATES, fitted := predict(result.params), label="fit")
    ax.set(xlabel="flow rate (m³/s)", ylabel="pressure drop (Pa)")
    ax.legend()
    figure.savefig("capillary.png", dpi=150)
    plt.close(figure)
    print("Saved capillary.png")
    return result, fitted


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Fit blood's Carreau law to velocities in an artery that divides, and to its inlet pressure.

    python benchmarks/fit_bifurcation.py [MESH]

MESH is `bifurcation_fine`, which needs a GPU, or `bifurcation_coarse`. The data are simulated. This
flow is sheared far beyond the knee of the curve, so it determines η∞ and n, and η₀ and λ are held.
"""

import sys

import jax
import numpy as np
from practical import bifurcation
from timing import peak_memory, timed

import jaxfem as jf

PROBES, INLET = 300, (-0.015, 0.0, 0.0)
NOISE = 0.01  # of the largest velocity, and of the pressure


@jax.jit
def observe(law, flow, probes, inlet):
    solution = flow.solve(law)
    return {"velocity": solution.velocity(probes), "pressure": solution.pressure(inlet)}


def timed_with_compiling(run):
    """The result of one run, its seconds, and those in which JAX traced, lowered or compiled."""
    spans = []

    def record(event, start, end, **_):
        if event.startswith("/jax/core/compile/"):
            spans.append((start, end))

    jax.monitoring.register_event_time_span_listener(record)
    result, seconds = timed(run)
    compiling = reached = 0.0
    for start, end in sorted(spans):  # they nest
        compiling += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return result, seconds, compiling


def main(name="bifurcation_fine"):
    (flow, blood, *_), set_up = timed(lambda: bifurcation(name))
    random, mesh = np.random.default_rng(0), flow.mesh
    probes = mesh.locate(random.permutation(np.asarray(mesh.centres()))[:PROBES])
    inlet = mesh.locate([INLET])
    predict = lambda law: observe(law, flow, probes, inlet)
    exact, simulating = timed(lambda: predict(blood))
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, {flow.num_unknowns:,} unknowns")
    print(f"Set-up {set_up:.1f} s, simulating the data {simulating:.1f} s", flush=True)

    sigma = {key: NOISE * float(abs(values).max()) for key, values in exact.items()}
    measured = {key: random.normal(values, sigma[key]) for key, values in exact.items()}
    start = jf.Carreau(blood.eta_0, eta_inf=0.002, relaxation_time=blood.relaxation_time, n=0.5)
    result, seconds, compiling = timed_with_compiling(
        lambda: jf.fit(predict, start, measured, sigma, fixed=("eta_0", "relaxation_time"))
    )
    print(f"{result}\nThe truth: {blood}")
    print(
        f"{result.steps} steps in {seconds:.1f} s: compiling {compiling:.1f} s, "
        f"running {seconds - compiling:.1f} s. Peak {peak_memory():.1f} GB"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])

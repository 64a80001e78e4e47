"""Creeping Carreau flow through a narrowed pipe: a million unknowns, value and gradient.

python benchmarks/flow.py [LEVEL]
"""

import resource
import sys
import time

import jax
import jax.numpy as jnp

import jaxfem as jf

jax.config.update("jax_enable_x64", True)


def narrow(x):
    return x.at[:2].multiply(1 - 0.4 * jnp.exp(-4 * (x[2] - 1.5) ** 2))


def flow_rate(law, flow):
    solution = flow.solve(law)
    return solution.flow_rate("outlet"), (solution.steps, solution.iterations)


def timed(run):
    start = time.perf_counter()
    return jax.block_until_ready(run()), time.perf_counter() - start


def main(level=3):
    ends = {"inlet": jf.Pressure(30.0), "outlet": jf.Pressure(0.0), "walls": jf.NoSlip()}
    mesh = lambda: jf.pipe(0.5, 3.0, level).transform(narrow)
    flow, set_up = timed(lambda: jf.Flow(mesh(), ends, 0, preconditioner="multigrid"))
    law, both = (
        jf.Carreau(1.0, 0.05, 2.0, 0.5),
        jax.jit(jax.value_and_grad(flow_rate, has_aux=True)),
    )
    compiled, compiling = timed(lambda: both.lower(law, flow).compile())
    ((rate, (steps, iterations)), slope), running = timed(lambda: compiled(law, flow))

    # Scaling both viscosities and the relaxation time by s scales the flow by 1/s.
    scaling = sum(
        getattr(law, k) * getattr(slope, k) for k in ("eta_0", "eta_inf", "relaxation_time")
    )
    if abs(scaling / rate + 1) > 1e-6:
        raise SystemExit(f"The gradient is wrong: {scaling} against {-rate}")
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(
        f"{flow.num_unknowns:,} unknowns, {steps} steps, {iterations} iterations; set-up "
        f"{set_up:.0f} s, compiling {compiling:.0f} s, running {running:.0f} s; {memory:.1f} GB"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

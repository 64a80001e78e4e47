"""Creeping Carreau flow through a narrowed pipe, value and gradient.

python benchmarks/flow.py [LEVEL [LENGTH]] [--gradient-only] [--float32-cycle]

By default it has a million unknowns; `4 8` gives 22 million, for a GPU.
"""

import argparse

import jax
import jax.numpy as jnp
from timing import peak_memory, timed

import jaxfem as jf

jax.config.update("jax_enable_x64", True)


def narrow(x):
    return x.at[:2].multiply(1 - 0.4 * jnp.exp(-4 * (x[2] - 1.5) ** 2))


def flow_rate(law, flow):
    solution = flow.solve(law)
    return solution.flow_rate("outlet"), (solution.steps, solution.iterations)


def compile_and_run(function, *arguments):
    compiled, compiling = timed(lambda: jax.jit(function).lower(*arguments).compile())
    (result, first), (_, again) = (timed(lambda: compiled(*arguments)) for _ in range(2))
    return result, f"compiling {compiling:.0f} s, running {first:.2f} s and then {again:.2f} s"


def main(level, length, gradient_only, float32_cycle):
    ends = {"inlet": jf.Pressure(10.0 * length), "outlet": jf.Pressure(0.0), "walls": jf.NoSlip()}
    mesh = lambda: jf.pipe(0.5, length, level).transform(narrow)
    name = "multigrid_float32" if float32_cycle else "multigrid"
    flow, set_up = timed(lambda: jf.Flow(mesh(), ends, 0, preconditioner=name))
    law = jf.Carreau(1.0, 0.05, 2.0, 0.5)
    ((rate, (steps, iterations)), slope), times = compile_and_run(
        jax.value_and_grad(flow_rate, has_aux=True), law, flow
    )

    # Scaling both viscosities and the relaxation time by s scales the flow by 1/s.
    scaling = sum(
        getattr(law, k) * getattr(slope, k) for k in ("eta_0", "eta_inf", "relaxation_time")
    )
    if abs(scaling / rate + 1) > 1e-6:
        raise SystemExit(f"The gradient is wrong: {scaling} against {-rate}")
    print(f"{flow.num_unknowns:,} unknowns, {steps} steps, {iterations} iterations")
    print(f"Set-up {set_up:.0f} s. With the gradient: {times}, {peak_memory():.1f} GB", flush=True)
    if not gradient_only:
        print(f"The value alone: {compile_and_run(flow_rate, law, flow)[1]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("level", nargs="?", type=int, default=3)
    parser.add_argument("length", nargs="?", type=int, default=3)
    parser.add_argument("--gradient-only", action="store_true")
    parser.add_argument("--float32-cycle", action="store_true")
    main(**vars(parser.parse_args()))

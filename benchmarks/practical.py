"""A force and its gradient by the viscosity law, on meshes as users make them.

    python benchmarks/practical.py [CASE ...] [--preconditioner NAME ...]

The case `batch` solves for 32 laws under `vmap`, beside the one of `cylinder0`.
"""

import argparse
import dataclasses
import functools
import re
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from timing import print_header, print_row, timed

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

MESHES = Path(__file__).with_name("meshes")
BLOOD = jf.Carreau(eta_0=0.056, eta_inf=0.00345, relaxation_time=3.313, n=0.3568)
MELT = jf.Carreau(eta_0=1e4, eta_inf=0.0, relaxation_time=1.0, n=0.35)
WALL, OPEN = jf.NoSlip(), jf.Pressure(0.0)
MEMBERS = 32
TITLES = (
    *("Case", "Unknowns", "Preconditioner", "Set-up, s", "Compiling, s", "Steps", "Iterations"),
    *("Temporary, GB", "Warm, s", "Force", "d/dn"),
)


def cylinder(level, **options):
    """Like each case, it gives a flow, a law, and the boundary and axis of the force."""
    inflow = jf.Velocity(lambda x: jnp.array([1.2 * x[1] * (0.41 - x[1]) / 0.41**2, 0.0]))
    conditions = {"inlet": inflow, "outlet": OPEN, "walls": WALL, "cylinder": WALL}
    law = jf.Carreau(eta_0=0.02, eta_inf=0.001, relaxation_time=1.0, n=0.5)
    return jf.Flow(jf.cylinder_channel(level), conditions, **options), law, "cylinder", 0


def bifurcation(name, **options):
    conditions = {"inlet": jf.FlowRate(2e-6), "left": OPEN, "right": OPEN, "walls": WALL}
    mesh = jf.read_mesh(MESHES / f"{name}.msh")
    return jf.Flow(mesh, conditions, 1060.0, **options), BLOOD, "walls", 0


def pipe_layers(**options):
    conditions = {"inlet": jf.FlowRate(2e-6), "outlet": OPEN, "walls": WALL}
    mesh = jf.read_mesh(MESHES / "pipe_layers.msh")
    return jf.Flow(mesh, conditions, 1060.0, **options), BLOOD, "walls", 2


def contraction(**options):
    conditions = {"inlet": jf.FlowRate(1e-7), "outlet": OPEN, "walls": WALL, "axis": jf.Slip()}
    mesh = jf.read_mesh(MESHES / "contraction.msh")
    return jf.Flow(mesh, conditions, 0.0, axisymmetric=True, **options), MELT, "walls", 0


def slit(height, **options):
    """A die of 100 × 100 mm. At a height of 1 mm its cells have an aspect ratio of 33."""
    mesh = jf.box((24, 24, 8), upper=(0.1, 0.1, height))
    walls = dict.fromkeys(("ymin", "ymax", "zmin", "zmax"), WALL)
    conditions = {"xmin": jf.FlowRate(1e-6), "xmax": OPEN, **walls}
    return jf.Flow(mesh, conditions, 0.0, **options), MELT, "zmin", 0


CASES = {
    **{f"cylinder{level}": functools.partial(cylinder, level) for level in range(4)},
    "bifurcation_coarse": functools.partial(bifurcation, "bifurcation_coarse"),
    "bifurcation_fine": functools.partial(bifurcation, "bifurcation_fine"),
    "contraction": contraction,
    "slit": functools.partial(slit, 1e-3),
    "pipe_layers": pipe_layers,
    "cubes": functools.partial(slit, 0.1 / 3),
    "batch": functools.partial(cylinder, 0),
}
USUAL = (
    *("cylinder1", "bifurcation_coarse", "bifurcation_fine", "contraction", "slit"),
    *("pipe_layers", "cubes", "cylinder3", "batch"),
)


def laws_around(law):
    """Each parameter is up to 30% larger or smaller."""
    random = np.random.default_rng(0)
    return jax.tree.map(lambda leaf: leaf * random.uniform(0.7, 1.3, MEMBERS), law)


@dataclasses.dataclass(frozen=True)
class Prepared:
    """A compiled case. Times are in seconds."""

    case: str
    run: Callable
    unknowns: int
    preconditioner: str
    set_up: float
    compiling: float
    temporary_bytes: int


def prepare(case, preconditioner="auto"):
    """Build and compile a case, without running it."""
    (flow, law, name, axis), set_up = timed(lambda: CASES[case](preconditioner=preconditioner))

    def force(law, flow):
        solution = flow.solve(law, throw=False)
        return solution.force(name)[axis], (solution.steps, solution.iterations)

    function = jax.value_and_grad(force, has_aux=True)
    if case == "batch":
        function, law = jax.vmap(function, (0, None)), laws_around(law)
    compiled, compiling = timed(lambda: jax.jit(function).lower(law, flow).compile())
    chosen = re.search(r"preconditioner\W+(\w+)", repr(flow))
    if preconditioner == "auto" and chosen:
        preconditioner = f"auto: {chosen[1]}"
    run, memory = functools.partial(compiled, law, flow), compiled.memory_analysis()
    facts = flow.num_unknowns, preconditioner, set_up, compiling, memory.temp_size_in_bytes
    return Prepared(case, run, *facts)


def measure(prepared, repeats=5, patience=10.0):
    """The results, and the least time of `repeats` runs, or of those begun within `patience` s."""
    times = []
    while len(times) < repeats and sum(times) < patience:
        results, seconds = timed(prepared.run)
        times.append(seconds)
    return results, min(times)


def report(prepared, single=None):
    """Time a case, print its row and return its seconds. A batch is compared with `single` s.

    Of a batch, the row has the most steps and iterations, and the mean force and derivative.
    """
    ((force, (steps, iterations)), slope), seconds = measure(prepared)
    ratio = f" ({seconds / single:.1f} × one)" if single else ""
    numbers = {"the solve failed": np.mean(force), "failed": np.mean(slope.n)}
    print_row(
        f"batch of {MEMBERS}" if prepared.case == "batch" else prepared.case,
        f"{prepared.unknowns:,}",
        prepared.preconditioner,
        f"{prepared.set_up:.1f}",
        f"{prepared.compiling:.1f}",
        np.max(steps),
        np.max(iterations),
        f"{prepared.temporary_bytes / 1e9:.2f}",
        f"{seconds:.3g}{ratio}",
        *(f"{x:.9g}" if np.isfinite(x) else failure for failure, x in numbers.items()),
    )
    return seconds


def main(cases=USUAL, preconditioners=("auto",)):
    print_header(*TITLES)
    for case in cases:
        for name in preconditioners:
            try:
                single = report(prepare("cylinder0", name)) if case == "batch" else None
                report(prepare(case, name), single)
            except (RuntimeError, MemoryError) as error:
                reason = f"failed: {(str(error) or repr(error)).splitlines()[0][:100]}"
                print_row(case, "", name, *[""] * (len(TITLES) - 5), reason, "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    names = "auto", "direct", "multigrid"
    parser.add_argument("--preconditioner", nargs="+", action="extend", choices=names)
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"{min(unknown)!r} is not one of {', '.join(CASES)}")
    main(options.cases or USUAL, options.preconditioner or ["auto"])

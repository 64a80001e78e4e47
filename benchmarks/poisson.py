"""Time and memory of a 3D Poisson solve at degree 2, at 250,000 unknowns and ten times that.

python benchmarks/poisson.py [CELLS_PER_SIDE]
"""

import resource
import subprocess
import sys
import time

import jax

import jaxfem as jf

jax.config.update("jax_enable_x64", True)


def measure(cells):
    start = time.perf_counter()
    mesh = jf.box([cells] * 3)
    op = jf.Operator(jf.Space(mesh, 2), lambda u, grad_u, x, _: (-1.0, grad_u))
    solve = lambda: jax.block_until_ready(jf.solve(op, None, dict.fromkeys(mesh.boundary_names, 0)))
    solve()
    middle = time.perf_counter()
    solution = solve()
    cold, warm = middle - start, time.perf_counter() - middle
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    # The centre value of the series solution.
    if abs(solution.value.max() - 0.0562128) > 1e-6:
        raise SystemExit(f"The peak is wrong: {solution.value.max()}")
    print(f"| {op.space.size:,} | {solution.iterations} | {cold:.1f} | {warm:.1f} | {memory:.2f} |")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(int(sys.argv[1]))
    else:
        print(
            "| Unknowns | Iterations | Cold, s | Warm, s | Peak memory, GB |\n" + "|---" * 5 + "|"
        )
        for cells in (31, 68):  # each in its own process, for its own peak
            subprocess.run([sys.executable, __file__, str(cells)], check=True)

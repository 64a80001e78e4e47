"""What colliding sums cost on each back end of a GPU, and whether they repeat exactly.

python benchmarks/scatter.py [POINTS]
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from problems import deformed_cube, in_precision, random_field
from timing import print_header, print_row, require_agreement, seconds

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

BATCH = 4
WAYS = {
    "Pallas": ("pallas", {}),
    "XLA": ("xla", {}),
    "XLA, deterministic": ("xla", {"xla_gpu_deterministic_ops": True}),
}


def measure(op, fields, options):
    """The results, the million unknowns a second, and whether a second run gives the same."""
    apply = jax.jit(lambda op, fields: jax.vmap(op)(fields), compiler_options=options)
    result = apply(op, fields)
    time = seconds(lambda: apply(op, fields), repeats=3, samples=3)
    return result, f"{fields.size / time / 1e6:,.0f}", bool((apply(op, fields) == result).all())


def main(points=4_000_000):
    space = jf.Space(deformed_cube(points, 3), 2)
    fields = jnp.stack([random_field(space, seed) for seed in range(BATCH)])
    expected = jf.Helmholtz(space)(fields[0])
    print(f"The Q2 Poisson operator on {space.size:,} unknowns, in million unknowns/s.")
    print_header("Back end", "float64", "In a batch", "float32", "Repeats exactly")
    for name, (backend, options) in WAYS.items():
        op = jf.Helmholtz(space, backend=backend)
        cases = (op, fields[:1]), (op, fields), in_precision((op, fields[:1]), np.float32)
        results, speeds, same = zip(*(measure(*case, options) for case in cases), strict=True)
        for result in results:
            require_agreement(result[0], expected, 1e3 * np.finfo(result.dtype).eps)
        print_row(name, *speeds, "yes" if all(same) else "no")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

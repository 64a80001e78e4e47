"""The stress operator beside Neko's CUDA kernel, on a deformed mesh of 10 million points.

    python benchmarks/stress.py NEKO_HEADER [DEGREE ...]

NEKO_HEADER is Neko's `ax_helm_full_kernel.h`. Needs an NVIDIA GPU and CuPy.
"""

import argparse
import functools
import os
from pathlib import Path

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import cupy
import jax
import jax.numpy as jnp
import numpy as np
from problems import deformed_cube, random_field
from timing import copy_bandwidth, cupy_seconds, seconds

import jaxfem as jf

jax.config.update("jax_enable_x64", True)
POINTS = 10_000_000


def problem(degree):
    space = jf.Space(deformed_cube(POINTS, degree + 1), degree, components=3)
    viscosity = 1 + jax.random.uniform(jax.random.key(0), space.local_shape[:2])
    op = jf.StressHelmholtz(space, h1=jf.PerPoint(viscosity), backend="pallas")
    return op, random_field(space, 1)


def neko(header, op, local):
    """Neko's two variants, as functions to time, and the array that they write."""
    basis = jf.TensorBasis(3, op.space.degree, "lobatto")
    n = len(basis.points)
    weights = functools.reduce(np.kron, [basis.weights] * 3)
    determinant = op._geometry.weights / weights[None]
    cofactors = jnp.moveaxis(op._geometry.inverse, 0, 2) * determinant[None, None]
    slopes = jf.TensorBasis(1, op.space.degree, "lobatto").gradients(np.eye(n))
    arrays = jnp.moveaxis(local, 2, 0), slopes, op.h1.array, cofactors, 1 / determinant
    u, d, h1, cofactors, jacinv = map(cupy.from_dlpack, jax.block_until_ready(arrays))
    out = cupy.empty_like(u)
    factors = cofactors.reshape(9, -1)
    arguments = (*out, *u, d, d, d, h1, *factors, jacinv, cupy.asarray(weights))
    names = [f"ax_helm_stress_kernel_vector_kstep{v}<double,{n}>" for v in ("", "_padded")]
    module = cupy.RawModule(code=header, name_expressions=names)
    kernels = map(module.get_function, names)
    return [functools.partial(kernel, (len(local),), (n, n), arguments) for kernel in kernels], out


def least_bytes(op, u):
    """Geometry, viscosity and node numbers read once; the field read once and written once."""
    arrays = (
        op._geometry.inverse,
        op._geometry.weights,
        op.h1.array,
        op.space._cell_nodes.table,
        u,
        u,
    )
    return sum(array.nbytes for array in arrays)


def compare(header, degree, bandwidth):
    op, u = problem(degree)
    local = op.space.gather(u)
    variants, out = neko(header, op, local)
    theirs = min(map(cupy_seconds, variants))
    apply_whole, apply_local = jax.jit(lambda op, u: op(u)), jax.jit(lambda op, u: op.local(u))
    whole = seconds(lambda: apply_whole(op, u))
    alone = seconds(lambda: apply_local(op, local))
    expected = op.space.scatter(jnp.moveaxis(jnp.from_dlpack(out), 0, 2))
    error = abs(apply_whole(op, u) - expected).max() / abs(expected).max()
    if not error < 1e-12:
        raise SystemExit(f"The results differ by {error:.1e} at degree {degree}.")
    speed = op.h1.array.size / 1e9
    print(
        f"| {degree} | {speed / theirs:.1f} | {speed / whole:.1f} | {theirs / whole:.2f} "
        f"| {least_bytes(op, u) / whole / bandwidth:.0%} | {theirs / alone:.2f} | {error:.0e} |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("header", type=Path)
    parser.add_argument("degrees", type=int, nargs="*", default=range(2, 8))
    options = parser.parse_args()
    bandwidth = copy_bandwidth()
    print(
        f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, copy {bandwidth / 1e12:.2f} TB/s"
    )
    print(
        "| Degree | Neko, Gpoint/s | Whole operator, Gpoint/s | × Neko | Of copy bandwidth "
        "| Cell-local, × Neko | Difference |\n" + "|---" * 7 + "|"
    )
    for degree in options.degrees:
        compare(options.header.read_text(), degree, bandwidth)

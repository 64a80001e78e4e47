"""CPU time and peak memory of reading a cube of n³ hexahedra, or of 6n³ tetrahedra.

python benchmarks/read_mesh.py
"""

import itertools
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

CASES = [
    ("hexahedra", 63, "4.1"),
    ("hexahedra", 100, "4.1"),
    ("hexahedra", 100, "2.2"),
    ("tetrahedra", 35, "4.1"),
    ("tetrahedra", 55, "4.1"),
]


def cube(shape, n):
    """Points, and cells in random order with nodes numbered at random, which is hard on caches."""
    random = np.random.default_rng(0)
    grid = np.indices([n + 1] * 3).reshape(3, -1).T
    tags, (x, y, z) = 1 + random.permutation(len(grid)), ((n + 1) ** 2, n + 1, 1)
    if shape == "hexahedra":
        steps = [[0, x, x + y, y, z, x + z, x + y + z, y + z]]
    else:
        ring = [x, x + y, y, y + z, z, x + z, x]  # around the cube's diagonal
        steps = [[0, a, b, x + y + z] for a, b in itertools.pairwise(ring)]
    cells = tags[np.flatnonzero((grid < n).all(1))[:, None, None] + steps]
    points = (grid + random.uniform(-0.05, 0.05, grid.shape)) / n
    return points[np.argsort(tags)], random.permutation(cells.reshape(-1, cells.shape[2]))


def write(path, shape, n, version, binary):
    import meshio

    points, cells = cube(shape, n)
    ones = [np.ones(len(cells), int)]
    mesh = meshio.Mesh(
        points,
        [("hexahedron" if shape == "hexahedra" else "tetra", cells - 1)],
        cell_data={"gmsh:physical": ones, "gmsh:geometrical": ones},
    )
    meshio.gmsh.write(path, mesh, version, binary)


def measure(path):
    import jax

    import jaxfem as jf

    jax.config.update("jax_enable_x64", True)
    jf.box(1)  # starts JAX
    peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # KiB on Linux
    before, start = peak(), time.process_time()
    mesh = jf.read_mesh(path)
    return mesh.num_cells, time.process_time() - start, peak() - before


def in_own_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


if __name__ == "__main__":
    print("shape       in file  format      hexahedra  CPU s   GiB")
    for (shape, n, version), binary in itertools.product(CASES, [False, True]):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "cube.msh"
            in_own_process(write, path, shape, n, version, binary)
            cells, seconds, memory = in_own_process(measure, path)
        count, form = n**3 * (1 if shape == "hexahedra" else 6), "binary" if binary else "text"
        print(f"{shape:10} {count:8}  {version} {form:7} {cells:9} {seconds:6.1f} {memory:5.2f}")

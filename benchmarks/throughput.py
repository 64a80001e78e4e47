"""Draw the speed of the collocated Poisson operator against its size, for several degrees.

python benchmarks/throughput.py FIGURE [LARGEST]
"""

import sys

import jax
import numpy as np
from matplotlib.figure import Figure
from problems import deformed_cube, random_field
from timing import seconds

import jaxfem as jf

jax.config.update("jax_enable_x64", True)
REPEATS = 3 if jax.default_backend() == "cpu" else 100


def throughput(unknowns, degree):
    space = jf.Space(deformed_cube(unknowns, degree), degree)
    op, u = jf.Helmholtz(space, quadrature="lobatto"), random_field(space)
    apply = jax.jit(lambda op, u: op(u))
    return space.size, space.size / seconds(lambda: apply(op, u), repeats=REPEATS) / 1e6


def main(path, largest=4e6):
    figure = Figure((6, 3.6), layout="constrained")
    ax = figure.subplots()
    for degree in 1, 2, 4, 7:
        sizes = np.geomspace(float(largest) / 1e3, float(largest), 6)
        ax.semilogx(*np.transpose([throughput(n, degree) for n in sizes]), "o-", label=degree)
    ax.set(xlabel="Unknowns", ylabel="Million unknowns/s", ylim=0)
    ax.set_title(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, float64")
    ax.legend(title="Degree")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The Poisson operator beside libCEED's, on a deformed mesh of a million unknowns.

    python benchmarks/ceed.py [DEGREE ...]

CEED's BP3 has degree + 2 Gauss points a direction, and BP5 the nodes themselves. Needs
`libceed==0.11.0`. Its only wheel is tagged for Python 3.11, but works in later ones:
`pip install --python-version 3.11 --no-deps --target DIR`, with `cffi` beside it.
"""

import functools
import os
import sys

import jax
import libceed
import numpy as np
from problems import deformed_cube, random_field
from timing import fastest_in_turn, print_header, print_row, require_agreement

import jaxfem as jf

jax.config.update("jax_enable_x64", True)
CORES = sorted(os.sched_getaffinity(0))


def cell_nodes(space):
    return np.asarray(space.gather(np.arange(space.size, dtype=float)), np.int32).ravel()


def ceed_poisson(space, points, rule, u):
    """A function that applies libCEED's operator to `u`, and the vector that it writes."""
    ceed, vertices = libceed.Ceed("/cpu/self/avx/blocked"), jf.Space(space.mesh, 1)
    cells, n, each = space.mesh.num_cells, space.degree + 1, points**3
    gather = ceed.ElemRestriction(cells, n**3, 1, 1, space.size, cell_nodes(space))
    count = vertices.size
    gather_x = ceed.ElemRestriction(cells, 8, 3, count, 3 * count, cell_nodes(vertices))
    strides = np.array([1, each, 6 * each], np.int32)
    by_point = ceed.StridedElemRestriction(cells, each, 6, 6 * cells * each, strides)
    basis = ceed.BasisTensorH1Lagrange(3, 1, n, points, rule)
    basis_x = ceed.BasisTensorH1Lagrange(3, 3, 2, points, rule)

    x, factors = ceed.Vector(3 * count), ceed.Vector(6 * cells * each)
    x.set_array(np.array(vertices.positions()).T.ravel())
    build = ceed.Operator(ceed.QFunctionByName("Poisson3DBuild"))
    build.set_field("dx", gather_x, basis_x, libceed.VECTOR_ACTIVE)
    build.set_field("weights", libceed.ELEMRESTRICTION_NONE, basis_x, libceed.VECTOR_NONE)
    build.set_field("qdata", by_point, libceed.BASIS_COLLOCATED, libceed.VECTOR_ACTIVE)
    build.apply(x, factors)

    operator = ceed.Operator(ceed.QFunctionByName("Poisson3DApply"))
    operator.set_field("du", gather, basis, libceed.VECTOR_ACTIVE)
    operator.set_field("qdata", by_point, libceed.BASIS_COLLOCATED, factors)
    operator.set_field("dv", gather, basis, libceed.VECTOR_ACTIVE)
    source, target = ceed.Vector(space.size), ceed.Vector(space.size)
    source.set_array(np.array(u))
    return lambda: operator.apply(source, target), target


def compiled_for(cores, op, u):
    """The kernel makes a task for each core that the process may use as it is lowered."""
    os.sched_setaffinity(0, cores)
    jax.clear_caches()
    compiled = jax.jit(lambda op, u: op(u)).lower(op, u).compile()
    os.sched_setaffinity(0, CORES)
    return functools.partial(compiled, op, u)


def compare(name, degree):
    space = jf.Space(deformed_cube(98**3, degree), degree)
    u = random_field(space)
    if name == "BP3":
        quadrature, (theirs, target) = degree + 2, ceed_poisson(space, degree + 2, libceed.GAUSS, u)
    else:
        quadrature = "lobatto"
        theirs, target = ceed_poisson(space, degree + 1, libceed.GAUSS_LOBATTO, u)
    op = jf.Operator(space, lambda u, grad_u, x, _: (0, grad_u), quadrature)
    on_one, on_all = (compiled_for(cores, op, u) for cores in (CORES[:1], CORES))
    peer, own, together = fastest_in_turn(theirs, on_one, on_all, rounds=20)
    with target.array_read() as expected:
        require_agreement(on_one(), expected, 1e-12)
        require_agreement(on_all(), expected, 1e-12)
    rates = (f"{space.size / 1e6 / seconds:.1f}" for seconds in (peer, own))
    print_row(name, degree, *rates, f"{peer / own:.2f}", f"{own / together:.2f}")


if __name__ == "__main__":
    on_one = "libCEED, million unknowns/s", "jaxfem", "× libCEED"
    print_header("Problem", "Degree", *on_one, f"On {len(CORES)} cores, × one")
    for name in "BP3", "BP5":
        for degree in map(int, sys.argv[1:] or (2, 4, 7)):
            compare(name, degree)

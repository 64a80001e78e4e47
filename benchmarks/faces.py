"""The cost of terms on faces beside those in cells: interior-penalty Poisson in 3D.

python benchmarks/faces.py [CELLS_A_SIDE [DEGREE]]
"""

import sys

import jax
import jax.numpy as jnp
from timing import print_header, print_row, require_agreement, seconds

import jaxfem as jf

jax.config.update("jax_enable_x64", True)


def in_cells(u, grad_u, x, _):
    return 0, grad_u


def between_cells(u, grad_u, face, penalty):
    jump = u[0] - u[1]
    flow = penalty * jump / face.size - grad_u.mean(0) @ face.normal
    return jnp.array([flow, -flow]), -jump / 2 * jnp.stack([face.normal] * 2)


def bend(x):
    return x + 0.03 * jnp.sin(2 * jnp.pi * jnp.roll(x, 1))


def main(cells=48, degree=4):
    print_header("Cells", "Unknowns", "Cell terms, ms", "Face terms, ms", "Ratio")
    for name, shape in ("trilinear", 1), ("curved", 2):
        mesh = jf.box((cells,) * 3, periodic=[0, 1, 2]).transform(bend, shape)
        space, apply = (
            jf.Space(mesh, degree, discontinuous=True),
            jax.jit(lambda op, u: op(u, 50.0)),
        )
        u, faces = jax.random.normal(jax.random.key(0), space.shape), {"interior": between_cells}
        whole = jf.Operator(space, in_cells, faces=faces)
        require_agreement(
            apply(whole, u),
            apply(jf.Operator(space, in_cells, faces=faces, backend="xla"), u),
            1e-11,
        )
        alone, both = (
            seconds(lambda op=op, u=u, f=apply: f(op, u))
            for op in (jf.Operator(space, in_cells), whole)
        )
        times = (f"{1e3 * each:.2f}" for each in (alone, both - alone))
        print_row(name, f"{space.size:,}", *times, f"{(both - alone) / alone:.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

import jax
import numpy as np
import pytest
from support import assert_close, scrambled, with_hanging_nodes

import jaxfem as jf
from jaxfem._operators.elements import assemble_on_host, element_unknowns
from jaxfem._solvers.coarsening import patterns
from jaxfem._solvers.nodal import assemble, multiply


@pytest.mark.parametrize("cells", [(7, 6), (4, 3, 3)])
def test_galerkin_products_agree_with_scipy(cells):
    space = jf.Space(with_hanging_nodes(scrambled(cells), 1), 1, 2)
    found, unknowns = space._devices.split(patterns(space, 12)), element_unknowns((space,))
    random = np.random.default_rng(0)
    elements = random.normal(size=(*unknowns.shape, unknowns.shape[1]))
    x = random.normal(size=space.shape)

    @jax.jit
    def on_device(found):
        matrix = first = assemble(found.columns, found.cell_nodes, elements)
        for step in found.coarsenings:
            matrix = step.galerkin(matrix)
        mirrored = first.mirrored(first.blocks[..., 0, 0])[..., None, None]
        product = multiply(first.columns, first.for_products(), jax.numpy.array(x))
        return (
            product,
            first._replace(blocks=mirrored).dense(space._layout),
            matrix.dense(found.last),
        )

    first = last = assemble_on_host(elements, unknowns, space.size)
    assert len(found.coarsenings) >= 2  # by the mesh, then by aggregates
    for step in found.coarsenings:
        prolongation = np.asarray(step.prolong(jax.numpy.eye(len(step.coarse.table))))
        assert_close(prolongation.sum(1), np.ones(len(prolongation)), 1e-14)
        prolongation = np.kron(prolongation, np.eye(2))
        last = prolongation.T @ last @ prolongation
    expected = first @ x.ravel(), first.toarray()[::2, ::2].T, last
    assert_close(on_device(found), expected, 1e-13)

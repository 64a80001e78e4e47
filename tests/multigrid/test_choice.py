import re

import jax
import numpy as np
import pytest
from support import everywhere

import jaxfem as jf
from jaxfem._mesh.stretching import Stretching
from jaxfem._multigrid import Direct, choose_preconditioner
from jaxfem._multigrid.jacobi import Jacobi
from jaxfem._multigrid.multigrid import Multigrid
from jaxfem._multigrid.patches import Patches
from jaxfem._solvers.statement import Statement

pytestmark = pytest.mark.usefixtures("on_a_laptop")


def choose(name, spaces):
    return choose_preconditioner(name, jf.Operator(spaces, lambda *_: (0, 0)))


def flow_spaces(mesh):
    return jf.Space(mesh, 2, mesh.dim), jf.Space(mesh, 1, discontinuous=True)


def test_small_problems_are_factorised_and_large_ones_may_fall_back_on_that(device_with):
    small, large = ((jf.Space(jf.box([cells] * 3), 3),) for cells in (3, 16))
    assert type(choose("auto", small)) is Direct
    chosen = choose("auto", large)
    assert (type(chosen), type(chosen.fallback)) == (Multigrid, Direct)
    assert choose("multigrid", large).fallback is None
    device_with(memory=3e8)
    assert choose("auto", large).fallback is None


def test_fields_that_no_norm_compares_are_factorised_while_that_fits(device_with):
    mesh = jf.box((10, 10, 10))
    spaces = *flow_spaces(mesh), jf.Space(mesh, 2)
    assert type(choose("auto", spaces[:2])) is Multigrid
    assert type(choose("auto", spaces)) is Direct
    device_with(memory=3e8)
    assert type(choose("auto", spaces)) is Multigrid


def test_the_smoother_follows_stretching_and_memory(device_with):
    squares, slivers = (flow_spaces(jf.box((16, 16), upper=(x, 1))) for x in (1, 10))
    smoother = lambda spaces: type(choose("multigrid", spaces).smoother)
    assert (smoother(squares), smoother(slivers)) == (Jacobi, Patches)
    device_with(memory=1e6)
    assert smoother(slivers) is Jacobi


@pytest.mark.parametrize(
    ("upper", "whole_layers", "sizes"),
    [((1, 1, 1), True, 1), ((9, 9, 1), True, 4), ((9, 1, 1), True, 16), ((99, 99, 1), True, 64),
     ((99, 99, 1), False, 4)],
)  # fmt: skip
def test_patches_span_the_thin_directions(upper, whole_layers, sizes):
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    mesh = jf.box((4, 4, 4), upper=upper).transform(lambda x: np.linalg.det(turn) * turn @ x)
    assert set(np.bincount(Stretching.of(mesh).patches(whole_layers))) == {sizes}


def test_a_factorisation_that_cannot_fit_is_refused_with_its_size(device_with):
    device_with(memory=1e8)
    mesh = jf.box((8, 8, 8))
    with pytest.raises(ValueError, match=r"16,787 unknowns.*0\.1 GB.*'multigrid'") as caught:
        jf.Flow(mesh, everywhere(mesh, jf.NoSlip()), preconditioner="direct")
    assert 0.1 < float(re.search(r"at least (\S+) GB", str(caught.value))[1]) < 2


def test_multigrid_refuses_spaces_that_are_all_discontinuous():
    spaces = (jf.Space(jf.box((40, 40)), 1, discontinuous=True),)
    assert type(choose("auto", spaces)) is Direct
    with pytest.raises(ValueError, match="needs a continuous space"):
        choose("multigrid", spaces)


def test_an_operator_keeps_the_shape_of_its_cells_as_an_argument_of_jit():
    chosen = []

    @jax.jit
    def note(op):
        chosen.append(type(choose_preconditioner("multigrid", op).smoother))

    point = lambda *_: (0, 0)
    for length in 1, 1.2, 10:  # the second needs no new program
        mesh = jf.box((16, 16)).transform(lambda x, length=length: x.at[0].multiply(length))
        note(jf.Operator(flow_spaces(mesh), point))
    assert chosen == [Jacobi, Patches]


@pytest.mark.slow
def test_a_flux_that_may_jump_from_cell_to_cell_favours_a_factorisation():
    space = jf.Space(jf.box((24, 8, 8), upper=(3, 1, 1)), 1, 3)
    op = jf.Operator(space, lambda u, grad_u, x, c: (c[0] * u, c[1] * grad_u))
    chosen = lambda *c: Statement.of(op, c, None, None, np.dtype(float)).preconditioner("auto", op)
    cells = jf.PerCell(np.ones(space.mesh.num_cells))
    assert (type(chosen(cells, 1.0)), type(chosen(1.0, cells))) == (Multigrid, Direct)

"""Batches of the cell kernel, against plain JAX."""

import functools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from emulator import pallas_anywhere
from support import assert_close, curved, dense_jacobian, random_field, with_hanging_nodes

import jaxfem as jf
from jaxfem._devices import Devices
from jaxfem._kernels import dispatch
from jaxfem._kernels.cell import gpu, xla
from jaxfem._kernels.cell.form import Nodal, Per
from jaxfem._kernels.cell.primitive import Slot, over_cells
from jaxfem._kernels.machine import gpu_obstacle
from jaxfem._operators import elements

CELLS, NODES = 70, 9  # the cells take more than one block
GRID = 2, 2
SHAPES = (NODES,), (CELLS, 4), (4, CELLS), (CELLS,), ()
KINDS = Per.POINT, Per.POINT_CELLS_LAST, Per.CELL, Per.MESH
LEVELS = (0, 2), (1,), (0, 1), (), (1, 2), (2,)  # of each operand, and of the table
SIZES = 3, 2, 2


def kernel(backend, u, *others):
    """Call the cell kernel with its nodes at the points, so that `plain` needs no basis."""
    *arrays, table = others
    nodal = Slot(Nodal(NODES, ((np.eye(2), np.eye(2)),)), u, table)
    slots = [nodal, *map(Slot, KINDS, arrays)]
    point = lambda u, a, b, c, d: [jnp.sin(u * a) * d + b * c, u[0] * b, u[0] * d]
    options = {"cells": CELLS, "grid": GRID, "dtype": u.dtype, "devices": Devices()}
    return over_cells(point, slots, [nodal, *slots[2:4]], backend=backend, **options)


def plain(u, a, b, c, d, table):
    summed = jnp.zeros(NODES).at[table].add(jnp.sin(u[table] * a) * d + b.T * c[:, None])
    return [summed, u[table].T * b, u[table].sum(1) * d]


def nested(function):
    for level in reversed(range(len(SIZES))):
        function = jax.vmap(function, [0 if level in own else None for own in LEVELS])
    return function


def arguments(seed=0):
    random = np.random.default_rng(seed)
    *leading, last = (tuple(SIZES[level] for level in own) for own in LEVELS)
    operands = [random.normal(size=a + b) for a, b in zip(leading, SHAPES, strict=True)]
    return *operands, random.integers(NODES, size=(*last, CELLS, 4), dtype=np.int32)


def with_derivatives(function):
    def run(*arrays):
        *operands, table = arrays
        at = lambda *operands: function(*operands, table)
        results, pull = jax.vjp(at, *operands)
        return results, pull(results), jax.jvp(at, operands, operands)[1]

    return run


def lowered_for_cuda(function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize(
    ("outer", "inner"), [(with_derivatives, nested), (nested, with_derivatives)]
)
def test_nested_batches_of_any_operands_and_their_derivatives(outer, inner):
    expected = jax.jit(outer(inner(plain)))(*arguments())
    for backend in "pallas", "auto":
        with pallas_anywhere():
            actual = jax.jit(outer(inner(functools.partial(kernel, backend))))(*arguments())
        assert_close(actual, expected, 1e-13)


@pytest.mark.parametrize("most", [1, 9, 12])
def test_a_batch_beyond_a_gpus_limits_goes_in_pieces(backend, most, monkeypatch):
    if backend == "llvm":
        pytest.skip("the CPU kernel takes a batch of any size")
    monkeypatch.setattr(gpu, "_INDEX_LIMIT", most * CELLS * 4 + 1)
    monkeypatch.setattr(xla, "_POINTS_ON_ACCELERATOR", most * CELLS * 4)
    real = dispatch.run_on
    with mock.patch.object(dispatch, "run_on", lambda _, *a, **p: real("cuda", *a, **p)):
        lowered = jax.jit(nested(functools.partial(kernel, backend))).lower(*arguments())
    assert ("stablehlo.while" in lowered.as_text()) == (most < 12)
    assert_close(lowered.compile()(*arguments()), jax.jit(nested(plain))(*arguments()), 1e-13)


@pytest.mark.parametrize("size", [0, 1])
def test_the_smallest_batches_along_a_later_axis(backend, size):
    pairs = zip(arguments(), LEVELS, strict=True)
    _, *others = (array[(0,) * len(own)] for array, own in pairs)
    u = np.random.default_rng(0).normal(size=(NODES, size))
    actual = jax.jit(jax.vmap(lambda u: kernel(backend, u, *others), 1))(u)
    expected = jax.jit(jax.vmap(lambda u: plain(u, *others), 1))(u)
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-12, strict=True)


def diffusion(u, grad_u, x, k):
    return u * x[0], (1 + k * u**2) * grad_u


def directions_within_laws(op, u, vs, ks):
    push = lambda k, v: jax.jvp(lambda u: op(u, k), (u,), (v,))[1]
    return jax.vmap(jax.vmap(push, (None, 0)), (0, None))(ks, vs)


@pytest.mark.skipif(bool(gpu_obstacle()), reason="needs a later JAX")
@pytest.mark.parametrize(("backend", "launches"), [("auto", 1), ("xla", 0)])
def test_nested_batches_lower_for_cuda_without_a_loop(backend, launches):
    space = jf.Space(curved((3, 2)), 2)
    op, u = jf.Operator(space, diffusion, backend=backend), random_field(space)
    text = lowered_for_cuda(directions_within_laws, op, u, jnp.stack([u] * 3), jnp.ones(5))
    assert text.count("@mosaic_gpu") == launches
    assert "stablehlo.while" not in text


def test_a_batch_on_several_devices(devices):
    mesh, ks = curved((4, 2)), jnp.array([0.5, 2.0, 3.0])

    def energy(devices, backend):
        space = jf.Space(mesh, 1, devices=devices)
        op, u = jf.Operator(space, diffusion, backend=backend), space.interpolate(jnp.sum)
        return jax.value_and_grad(lambda k: jnp.sum(op(u, k) ** 2))

    with pallas_anywhere():
        actual = jax.jit(jax.vmap(energy(devices(2), "pallas")))(ks)
    expected = np.transpose(list(map(jax.jit(energy(None, "xla")), ks)))
    assert_close(actual, expected, 1e-12)


def test_element_matrices_from_several_columns_at_once(monkeypatch):
    monkeypatch.setattr(elements, "_columns_at_once", lambda _: 5)
    space = jf.Space(with_hanging_nodes(curved((2, 2)), 1), 2)
    op, u = jf.Operator(space, diffusion, backend="pallas"), random_field(space)
    with pallas_anywhere():
        blocks, expected = np.asarray(op.element_matrices(u, 0.5)), dense_jacobian(op, u, 0.5)
    assert blocks.shape[1] % 5
    matrix = elements.assemble_on_host(blocks, op.element_unknowns(), space.size)
    assert_close(matrix.toarray(), expected, 1e-13)

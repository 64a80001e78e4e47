"""The CPU and GPU kernels against XLA. Without a card, the GPU's runs on emulated lanes."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from emulator import pallas_anywhere
from forms import flow_operator, nonlinear, with_derivatives
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_close, curved, random_field, with_hanging_nodes

import jaxfem as jf
from jaxfem._kernels.cell.lines import contract

KERNELS = ("pallas", "llvm") if jax.default_backend() == "cpu" else ("pallas",)


def on_each(build, use, rtol=1e-12):
    expected = jax.jit(use)(build("xla"))
    for backend in KERNELS:
        with pallas_anywhere():
            actual = jax.jit(use)(build(backend))
        for ours, theirs in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
            assert ours.dtype == theirs.dtype
            assert_close(ours, theirs, rtol)


@pytest.mark.parametrize(
    ("dim", "degree", "quadrature", "dtype"),
    [
        (2, 3, "gauss", np.float64),
        (3, 2, "gauss", np.float64),
        (2, 2, "lobatto", np.float32),
        pytest.param(2, 7, "lobatto", np.float64, marks=pytest.mark.slow),
        pytest.param(3, 4, "lobatto", np.float64, marks=pytest.mark.slow),
        pytest.param(3, 3, "gauss", np.float32, marks=pytest.mark.slow),
    ],
)
def test_flow_residual_jacobian_and_transpose(dim, degree, quadrature, dtype):
    build = lambda backend: flow_operator(dim, degree, quadrature, backend)
    on_each(build, lambda op: with_derivatives(op, dtype), 1e-12 if dtype is np.float64 else 2e-4)


@settings(max_examples=8)
@given(
    st.lists(st.integers(1, 5), min_size=1, max_size=3),
    st.integers(1, 4),
    st.sampled_from(["gauss", "lobatto", 1, 2, 6]),
    st.sampled_from([None, 1, 4]),
)
def test_any_shape_degree_and_quadrature(cells, degree, quadrature, components):
    space = jf.Space(curved(cells), degree, components)
    build = lambda backend: jf.Operator(space, nonlinear, quadrature, backend=backend)
    on_each(build, lambda op: op(random_field(space)))


@pytest.mark.parametrize(
    ("dim", "degree", "quadrature"),
    [(1, 15, "gauss"), (2, 15, "gauss"), (3, 7, "lobatto"), (3, 10, "gauss"), (3, 3, 2)],
)
def test_high_degrees_and_too_few_points(dim, degree, quadrature):
    space = jf.Space(curved((3, 1, 1)[:dim]), degree)
    build = lambda backend: jf.Operator(space, nonlinear, quadrature, backend=backend)
    on_each(build, lambda op: op(random_field(space)))


@pytest.mark.parametrize("dim", [2, 3])
def test_diagonals_and_the_cell_local_form(dim):
    space = jf.Space(curved((3, 2, 2)[:dim]), 2, 2)
    u = random_field(space)
    build = lambda backend: jf.Operator(space, nonlinear, backend=backend)
    on_each(build, lambda op: (op.diagonal(u), op.local(space.gather(u))))


def test_gradients_by_coefficients_and_geometry_under_vmap():
    mesh = with_hanging_nodes(curved((2, 2)))
    space, other = jf.Space(mesh, 2), jf.Space(mesh, 3, 2)
    u, random = random_field(space), np.random.default_rng(0)
    cells = mesh.num_cells
    params = random_field(other), random.random((cells, 3)), random.random((cells, 9)), 0.7

    def point(u, grad_u, x, params):
        field, by_cell, by_point, number = params
        return field.value @ grad_u * by_cell[1], (by_point + number * u) * field.grad @ grad_u

    def use(op):
        def energy(stored, params, u):
            wrapped = jf.Field(other, params[0]), jf.PerCell(params[1]), jf.PerPoint(params[2])
            moved = eqx.tree_at(lambda op: op._geometry.stored, op, stored)
            return jnp.sum(moved(u, (*wrapped, params[3])) ** 2)

        gradient = jax.grad(energy, (0, 1, 2))
        return jax.vmap(gradient, (None, None, 0))(
            op._geometry.stored, params, jnp.stack([u, 1 - u])
        )

    on_each(lambda backend: jf.Operator(space, point, backend=backend), use)


@given(st.integers(1, 12), st.integers(1, 12), st.sampled_from([1, -1, 0]))
def test_a_line_is_contracted_whatever_the_matrixs_symmetry(rows, size, sign):
    random = np.random.default_rng(rows * size)
    matrix, line = random.normal(size=(rows, size)), random.normal(size=size)
    matrix = matrix + sign * matrix[::-1, ::-1]
    np.testing.assert_allclose(contract(matrix, list(line)), matrix @ line, atol=1e-13)

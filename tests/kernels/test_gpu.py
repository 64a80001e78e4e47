"""The GPU kernel against XLA: on the card if there is one, and on emulated lanes if not."""

import warnings
from types import SimpleNamespace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from emulator import pallas_anywhere
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_close, curved, random_field, with_hanging_nodes

import jaxfem as jf
from jaxfem._flow.equations import Fluid, navier_stokes
from jaxfem._flow.traced_law import TracedLaw
from jaxfem._kernels import dispatch, machine
from jaxfem._kernels.cell.gpu_layout import padded_layout
from jaxfem._kernels.cell.lines import contract
from jaxfem._kernels.machine import gpu_obstacle
from jaxfem._kernels.thread_block import LANES

needs_mosaic = pytest.mark.skipif(bool(gpu_obstacle()), reason="needs a later JAX")
LAW = jf.Carreau(1.0, 0.1, 2.0, 0.5)


def on_both(build, use, rtol=1e-12):
    with pallas_anywhere():
        results = [jax.jit(use)(build(backend)) for backend in ("pallas", "xla")]
    for actual, expected in zip(*map(jax.tree.leaves, results), strict=True):
        assert actual.dtype == expected.dtype
        assert_close(actual, expected, rtol)


def lowered(function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()


def flow_operator(dim, degree, quadrature, backend, cells=(5, 3, 2)):
    mesh = curved(cells[:dim])
    spaces = {"v": jf.Space(mesh, degree, dim), "p": jf.Space(mesh, degree - 1, discontinuous=True)}
    return jf.Operator(spaces, navier_stokes, quadrature, backend=backend)


def with_derivatives(op, dtype=float):
    u, v = random_field(op.space, 0, dtype), random_field(op.space, 5, dtype)
    fluid = Fluid(TracedLaw.of(LAW, dtype), jnp.asarray(1.5, dtype), None, {})
    return jax.jvp(op, (u, fluid), (v, fluid)), jax.vjp(op, u, fluid)[1](v)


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
    on_both(build, lambda op: with_derivatives(op, dtype), 1e-12 if dtype is np.float64 else 2e-4)


def nonlinear(u, grad_u, x, _):
    return jnp.sin(u) * x[0] + grad_u.sum(-1), (1 + jnp.sum(u**2)) * grad_u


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
    on_both(build, lambda op: op(random_field(space)))


@pytest.mark.parametrize(
    ("dim", "degree", "quadrature"),
    [(1, 15, "gauss"), (2, 15, "gauss"), (3, 7, "lobatto"), (3, 10, "gauss"), (3, 3, 2)],
)
def test_high_degrees_and_too_few_points(dim, degree, quadrature):
    space = jf.Space(curved((3, 1, 1)[:dim]), degree)
    build = lambda backend: jf.Operator(space, nonlinear, quadrature, backend=backend)
    on_both(build, lambda op: op(random_field(space)))


@pytest.mark.parametrize("dim", [2, 3])
def test_diagonals_and_the_cell_local_form(dim):
    space = jf.Space(curved((3, 2, 2)[:dim]), 2, 2)
    u = random_field(space)
    build = lambda backend: jf.Operator(space, nonlinear, backend=backend)
    on_both(build, lambda op: (op.diagonal(u), op.local(space.gather(u))))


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

    on_both(lambda backend: jf.Operator(space, point, backend=backend), use)


@needs_mosaic
@pytest.mark.parametrize(("dim", "quadrature"), [(2, "gauss"), (3, "gauss"), (3, "lobatto")])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_flow_lowers_to_kernels_for_cuda(dim, quadrature, dtype):
    op = flow_operator(dim, 2, quadrature, "auto")
    assert lowered(lambda op: with_derivatives(op, dtype), op).count("@mosaic_gpu") >= 3


@needs_mosaic
def test_xla_stays_xla_on_cuda():
    op = flow_operator(2, 2, "gauss", "xla")
    assert "mosaic_gpu" not in lowered(with_derivatives, op)


@needs_mosaic
@pytest.mark.parametrize(
    ("degree", "components", "point", "reason"),
    [
        (1, 2, lambda u, du, x, _: (jax.lax.lgamma(u), du), "'lgamma'"),
        (11, None, nonlinear, "11 nodes or points"),
        (9, 30, lambda u, du, x, _: (u, du), "shared memory"),
    ],
)
def test_pallas_refuses_with_the_reason_and_auto_warns_once(degree, components, point, reason):
    space = jf.Space(jf.box((1, 1, 1)), degree, components)
    lower = lambda backend: lowered(
        lambda op, u: op(u), jf.Operator(space, point, backend=backend), random_field(space)
    )
    with pytest.raises(ValueError, match=f"backend='pallas' cannot run.*{reason}"):
        lower("pallas")
    dispatch._warned.clear()
    with pytest.warns(UserWarning, match=f"XLA path.*{reason}"):
        assert "mosaic_gpu" not in lower("auto")
    jax.clear_caches()
    with warnings.catch_warnings(action="error"):
        lower("auto")


CARDS = {
    "H100": ("9.0", 227),
    "A100": ("8.0", 163),
    "L4": ("8.9", 99),
    "RTX 3090": ("8.6", 99),
    "RTX 5090": ("12.0", 99),
    "T4": ("7.5", 64),
}


@pytest.fixture
def launches_on(monkeypatch):
    """A function that shows a card to jaxfem and Mosaic, and gives a list of the launches."""

    def insert(name):
        def launch(body, inputs, outputs, blocks, shared, registers=None, real=machine.launch):
            launches.append((shared * outputs[0].dtype.itemsize // 1024, registers))
            return real(body, inputs, outputs, blocks, shared, registers)

        (capability, size), launches = CARDS[name], []
        card = SimpleNamespace(
            compute_capability=capability, shared_memory_per_block_optin=1024 * size
        )
        monkeypatch.setattr(jax.extend.backend, "get_default_device", lambda: card)
        monkeypatch.setattr(jax, "local_devices", lambda: [card])
        monkeypatch.setattr(machine, "launch", launch)
        dispatch._warned.clear()
        jax.clear_caches()
        return launches

    yield insert
    jax.clear_caches()


def lowered_diffusion(degree, components):
    space = jf.Space(jf.box((1, 1, 1)), degree, components)
    op = jf.Operator(space, lambda u, du, x, _: (u, du))
    return lowered(lambda op, u: op(u), op, jax.ShapeDtypeStruct(space.shape, float))


@needs_mosaic
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "most"), [("H100", 21), ("A100", 15), ("L4", 9), ("RTX 3090", 9), ("RTX 5090", 9)]
)
def test_a_card_takes_the_kernels_that_fit_its_shared_memory(launches_on, name, most):
    launches, size = launches_on(name), CARDS[name][1]
    assert "@mosaic_gpu" in lowered_diffusion(6, most)
    assert size - 11 < launches[0][0] <= size
    with pytest.warns(UserWarning, match=f"XLA path.*{size} kB of shared memory"):
        assert "mosaic_gpu" not in lowered_diffusion(6, most + 1)


@needs_mosaic
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "degree", "plan", "limits_registers"),
    [
        ("H100", 2, (17, 128), True),
        ("H100", 4, (29, 128), True),
        ("H100", 7, (48, 168), True),
        ("A100", 2, (17, 128), False),
        ("L4", 7, (48, None), False),
        ("RTX 5090", 4, (29, 168), True),
    ],
)
def test_registers_are_shared_among_the_blocks_that_fit_a_card(
    launches_on, monkeypatch, name, degree, plan, limits_registers
):
    monkeypatch.setattr("jaxfem._mesh.mesh.worth_computing", lambda *_: True)
    launches, space = launches_on(name), jf.Space(jf.box((1, 1, 1)), degree, 3)
    text = lowered(lambda op, u: op(u), jf.StressHelmholtz(space, 1, 2), jnp.zeros(space.shape))
    assert launches == [plan]
    assert ("setmaxnreg" in text) == limits_registers  # older cards lack this instruction


@needs_mosaic
@pytest.mark.parametrize(("name", "reason"), [("L4", "99 kB"), ("T4", "this card has 7.5")])
def test_what_a_card_cannot_run_is_left_to_xla(launches_on, name, reason):
    launches_on(name)
    with pytest.warns(UserWarning, match=f"XLA path.*{reason}"):
        assert "mosaic_gpu" not in lowered_diffusion(6, 10)


@pytest.mark.skipif(not gpu_obstacle(), reason="needs an earlier JAX")
def test_an_old_jax_says_that_it_uses_xla():
    space = jf.Space(jf.box((2, 2)), 1)
    with pytest.warns(UserWarning, match="need JAX 0.11"):
        lowered(lambda op, u: op(u), jf.Helmholtz(space), random_field(space))


def test_pallas_refuses_a_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        space = jf.Space(jf.box((7, 1)), 1)
        with pytest.raises(ValueError, match="no Pallas kernel for a cpu"):
            jf.Helmholtz(space, backend="pallas")(random_field(space))


@pytest.mark.parametrize("degree", range(1, 11))
def test_a_cell_of_any_degree_is_shared_among_lanes_and_most_lanes_work(degree):
    layout = padded_layout(3, degree + 1, 8)
    assert layout.lines == (degree + 1) ** 2
    assert LANES / 2 < layout.lines * layout.cells <= LANES


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_batch_of_colliding_sums_repeats_exactly_or_on_a_gpu_to_rounding(dtype, backend):
    space = jf.Space(jf.box((2, 2, 2), periodic=[0, 1, 2]), 1)  # each cell adds to every node
    masses = jax.jit(jax.vmap(jf.Helmholtz(space, 0, 8, backend=backend)))
    levels = np.linspace(1, 2, 5, dtype=dtype)[:, None].repeat(space.num_nodes, 1)
    rounding = 16 * np.finfo(dtype).eps
    assert_close(masses(levels), levels, rounding)
    assert_close(masses(levels), masses(levels), rounding * (jax.default_backend() == "gpu"))


@given(st.integers(1, 12), st.integers(1, 12), st.sampled_from([1, -1, 0]))
def test_a_line_is_contracted_whatever_the_matrixs_symmetry(rows, size, sign):
    random = np.random.default_rng(rows * size)
    matrix, line = random.normal(size=(rows, size)), random.normal(size=size)
    matrix = matrix + sign * matrix[::-1, ::-1]
    np.testing.assert_allclose(contract(matrix, list(line)), matrix @ line, atol=1e-13)


@pytest.mark.parametrize("extent", range(2, 12))
def test_each_line_is_taken_once_and_lanes_seldom_meet_in_a_bank(extent):
    layout = padded_layout(3, extent, 8)
    lanes = np.arange(layout.cells * layout.lines)
    for axis in range(3):
        places = layout.line_start(lanes, axis)[:, None] + layout.strides[axis] * np.arange(extent)
        planes = lanes[:, None] + layout.strides[2] * np.arange(extent)
        assert sorted(places.flat) == sorted(planes.flat)
    transactions = sum(layout.transactions(order, 16) for order in layout.orders)
    assert transactions <= 3 * -(-len(lanes) // 16)

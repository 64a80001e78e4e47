"""The TPU cell kernel lowers for a TPU, and agrees with XLA in interpret mode."""

import functools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxfem as jf
from jaxfem._devices import Devices
from jaxfem._flow.equations import Fluid, navier_stokes
from jaxfem._flow.traced_law import TracedLaw
from jaxfem._kernels import dispatch
from jaxfem._kernels.cell import tpu
from jaxfem._kernels.cell.form import Per
from jaxfem._kernels.cell.primitive import Slot, over_cells
from jaxfem._kernels.program import OPERATIONS, calculate

pytestmark = pytest.mark.unoptimised

slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def lowered(function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("tpu",)).as_text()


def interpreted(function, *arguments):
    """Run `function` with the TPU kernel, in Pallas's interpret mode."""
    real, calls = dispatch.run_on, []

    def kernel(*arrays, form, batch):
        calls.append(form)
        count = len(form.operands)
        run = lambda _, *arrays: tpu.run(form, arrays[:count], arrays[count:], interpret=True)
        return batch.split(run, arrays, 1)

    run_on = lambda _, xla, __, *a, **p: real("tpu", xla, {"tpu": kernel}, *a, **p)
    with mock.patch.object(dispatch, "run_on", run_on):
        result = jax.jit(function)(*arguments)
    assert calls
    return result


def assert_like_xla(function, *arguments):
    """Check that `function(backend, *arguments)` lowers for a TPU and matches XLA in float32."""
    pallas = functools.partial(function, "pallas")
    assert "tpu_custom_call" in lowered(pallas, *arguments)
    results = (
        interpreted(pallas, *arguments),
        jax.jit(function, static_argnums=0)("xla", *arguments),
    )
    for actual, expected in zip(*map(jax.tree.leaves, results), strict=True):
        assert actual.dtype == np.float32
        assert np.isfinite(expected).all()
        tolerance = 32 * np.finfo(np.float32).eps * np.abs(expected).max()
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def random(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 1.5, shape).astype(np.float32)


def bent(*cells):
    return jf.box(cells).transform(lambda x: x + 0.05 * jnp.sin(3 * x[::-1]), 2)


def nonlinear(u, grad_u, x, scale):
    return scale * u**2 * x[0], (1 + u**2) * grad_u


def with_derivatives(function, *arguments):
    value, tangent = jax.jvp(function, arguments, arguments)
    return value, tangent, jax.vjp(function, *arguments)[1](value)


@pytest.mark.parametrize(
    ("cells", "degree", "quadrature"),
    [
        ((300,), 3, "gauss"),
        ((128,), 9, "lobatto"),
        ((13, 11), 2, "gauss"),
        slow((3, 2), 3, 2),
        slow((3, 2), 1, 4),
        slow((2, 3, 2), 2, "gauss"),
        slow((7, 5, 4), 3, "lobatto"),
    ],
)
def test_value_and_derivatives(cells, degree, quadrature):
    space = jf.Space(bent(*cells), degree)

    def results(backend, u, scale):
        op = jf.Operator(space, nonlinear, quadrature, backend=backend)
        return with_derivatives(op, u, scale)

    assert_like_xla(results, random(*space.shape), np.float32(2))


def test_batches_diagonals_and_gathered_fields():
    space = jf.Space(bent(2, 2).refine(lambda x: x.sum() < 0.7), 2, components=2)
    plain = jf.Space(bent(2, 2), 2, components=2)

    def results(backend, batch, u):
        op, other = (jf.StressHelmholtz(s, 2, 3, backend=backend) for s in (space, plain))
        return jax.vmap(op)(batch), other.diagonal(u), op.local(space.gather(batch[0]))

    assert_like_xla(results, random(3, *space.shape), random(*plain.shape))


def test_derivatives_by_every_kind_of_coefficient():
    mesh = bent(3, 2)
    space, linear = jf.Space(mesh, 2), jf.Space(mesh, 1)

    def point(u, grad_u, x, params):
        field, by_cell, by_point, whole, _ = params
        return by_cell[1] * u + whole[2] * field.value, by_point @ grad_u + field.grad

    def results(backend, *arrays):
        def apply(u, field, by_cell, by_point, *others):
            params = jf.Field(linear, field), jf.PerCell(by_cell), jf.PerPoint(by_point), *others
            return jf.Operator(space, point, backend=backend)(u, params)

        return with_derivatives(apply, *arrays)

    shapes = space.shape, linear.shape, (6, 2), (6, 9, 2, 2), (3,), ()
    assert_like_xla(results, *(random(*shape, seed=i) for i, shape in enumerate(shapes)))


def pointwise(function, backend, *arrays):
    """Apply `function` at each point of 130 cells of 2 × 3 points."""
    slots = [Slot(Per.POINT_CELLS_LAST, array) for array in arrays]
    options = {"cells": 130, "grid": (2, 3), "dtype": np.dtype(np.float32), "backend": backend}
    return over_cells(lambda *a: [function(*a)], slots, slots[:1], devices=Devices(), **options)[0]


def test_geometry_computed_in_the_kernel(monkeypatch):
    monkeypatch.setattr("jaxfem._mesh.mesh.worth_computing", lambda *_: True)
    space = jf.Space(jf.box((3, 2, 2)).transform(lambda x: x + 0.1 * x * x[::-1]), 1)
    helmholtz = lambda backend, u: jf.Helmholtz(space, 1, lambda x: x[1], backend=backend)(u)
    assert_like_xla(helmholtz, random(space.size))


def test_cells_last_and_results_that_are_constant():
    def results(backend, array):
        functions = lambda a: a[::-1] * a[0], jnp.ones_like, jnp.zeros_like
        return [pointwise(function, backend, array) for function in functions]

    assert_like_xla(results, random(2, 6, 130))


@pytest.mark.parametrize("cells", [(3, 2), slow((2, 2, 2))])
def test_navier_stokes_with_a_carreau_law(cells):
    mesh = bent(*cells)
    spaces = {"v": jf.Space(mesh, 2, mesh.dim), "p": jf.Space(mesh, 1, discontinuous=True)}

    def results(backend, fields, law):
        op = jf.Operator(spaces, navier_stokes, backend=backend)
        apply = lambda fields, law: op(
            fields, Fluid(TracedLaw.of(law, np.float32), np.float32(2), None, {})
        )
        return with_derivatives(apply, fields, law)

    law = jax.tree.map(np.float32, jf.Carreau(1, 0.05, 2, 0.5))
    assert_like_xla(results, {name: random(*space.shape) for name, space in spaces.items()}, law)


def operation(name):
    binary = [
        "add",
        "atan2",
        "div",
        "eq",
        "ge",
        "gt",
        "le",
        "lt",
        "max",
        "min",
        "mul",
        "ne",
        "pow",
        "sub",
    ]
    count = 3 if name == "select" else 1 + (name in binary)
    return lambda *arguments: calculate(jnp, np.float32, name, *arguments[:count])


def test_every_operation_that_a_tpu_has():
    functions = [operation(name) for name in OPERATIONS if name not in tpu._MISSING]

    def results(backend, *arrays):
        return list(pointwise(lambda *a: jnp.stack([f(*a) for f in functions]), backend, *arrays))

    assert_like_xla(results, *(random(6, 130, seed=seed) for seed in range(3)))


@pytest.mark.parametrize("name", sorted(tpu._MISSING))
def test_a_missing_operation_is_named(name):
    with pytest.raises(ValueError, match=f"uses {name}, which TPU kernels lack"):
        lowered(functools.partial(pointwise, operation(name), "pallas"), random(6, 130))


@pytest.mark.parametrize("backend", ["auto", "xla", "pallas"])
def test_only_pallas_selects_the_kernel(backend):
    op = jf.Helmholtz(jf.Space(jf.box((2, 2)), 1), backend=backend)
    assert ("tpu_custom_call" in lowered(lambda u: op(u), random(9))) == (backend == "pallas")


@pytest.mark.parametrize(
    ("degree", "dtype", "reason"),
    [(1, np.float64, "takes float32, not float64"), (10, np.float32, "MiB of a TPU's vector")],
)
def test_pallas_says_why_it_cannot_run(degree, dtype, reason):
    op = jf.Helmholtz(jf.Space(jf.box((1, 1, 1)), degree), backend="pallas")
    with pytest.raises(ValueError, match=reason):
        lowered(lambda u: op(u), np.zeros(op.space.shape, dtype))

"""What is particular to the CPU kernel: its functions, vectors, threads and way into XLA."""

import math
import subprocess
import sys
import warnings
from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from forms import flow_operator, nonlinear, with_derivatives
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_close, curved, random_field, scrambled

import jaxfem as jf
from jaxfem._devices import Devices
from jaxfem._kernels import dispatch
from jaxfem._kernels.cell import cpu
from jaxfem._kernels.cell.form import Nodal, Per
from jaxfem._kernels.cell.primitive import Slot, over_cells
from jaxfem._kernels.llvm import ffi, host
from jaxfem._kernels.program import OPERATIONS, calculate

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="needs a CPU")
PRECISIONS = np.float64, np.float32
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -0.3, 2.5, -7.0, 1e-30, 1e30, -1e30, np.inf, -np.inf, np.nan]


def in_cells(function, operands, results, cells, dtype):
    options = {"cells": cells, "grid": (1,), "dtype": np.dtype(dtype), "devices": Devices()}
    return over_cells(function, operands, results, backend="llvm", **options)


def elementwise(functions, *arrays):
    """Each function's values, computed by the kernel with one entry in each cell."""
    slots = [Slot(Per.CELL, jnp.asarray(array)) for array in arrays]
    point = lambda *values: [function(*values) for function in functions]
    results = [Slot(Per.POINT, slots[0].array[:, None])] * len(functions)
    values = in_cells(point, slots, results, len(arrays[0]), arrays[0].dtype)
    return [np.asarray(each)[:, 0] for each in values]


@pytest.fixture
def machine(monkeypatch):
    """A function that sets the vectors' size in bytes and the number of tasks."""

    def change(vector_bytes=32, tasks=1):
        monkeypatch.setattr(host, "vector_bytes", lambda: vector_bytes)
        monkeypatch.setattr(host, "cores", lambda: tasks)
        monkeypatch.setattr(cpu, "_TASK_STEPS", 1)
        jax.clear_caches()

    yield change
    jax.clear_caches()


def test_auto_means_the_kernel_on_a_cpu():
    text = jax.jit(with_derivatives).lower(flow_operator(2, 2, "gauss", "auto")).as_text()
    assert jf.default_backend() == "llvm"
    assert text.count("@jaxfem_kernel") >= 3


@pytest.mark.parametrize("dtype", PRECISIONS)
def test_every_operation_agrees_with_numpy_at_special_values_too(dtype):
    x, y = (each.ravel() for each in np.meshgrid(*[np.array(SPECIAL, dtype)] * 2))
    binary = {"add", "sub", "mul", "div", "pow", "atan2", "max", "min"}
    binary |= {"eq", "ne", "lt", "le", "gt", "ge"}

    def apply(xp, name):
        pick = lambda x, y: (x > y, x, y) if name == "select" else (x, y)[: 1 + (name in binary)]
        return lambda x, y: calculate(xp, dtype, name, *pick(x, y))

    results = elementwise([apply(jnp, name) for name in OPERATIONS], x, y)
    limits = np.finfo(dtype)
    for name, actual in zip(OPERATIONS, results, strict=True):
        with np.errstate(all="ignore"):
            expected = apply(np, name)(x, y)
        np.testing.assert_allclose(actual, expected, 8 * limits.eps, limits.tiny, err_msg=name)


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("name", ["log", "exp"])
def test_the_logarithm_and_the_exponential_are_good_to_two_ulp(name, dtype):
    random, reach = np.random.default_rng(0), -math.log(np.finfo(dtype).tiny)
    x = np.concatenate([random.uniform(-size, size, 1500) for size in (reach, 2, 0.4, 1e-4)])
    x = (np.exp(x) if name == "log" else x).astype(dtype)
    (actual,) = elementwise([getattr(jnp, name)], x)
    exact = map(Decimal.ln if name == "log" else Decimal.exp, map(Decimal, x.tolist()))
    errors = [float(Decimal(a) - b) for a, b in zip(actual.tolist(), exact, strict=True)]
    assert np.max(np.abs(errors) / np.spacing(np.abs(actual)).astype(float)) <= 2


@pytest.mark.parametrize("dtype", PRECISIONS)
def test_any_vector_width_gives_the_same_flow(machine, dtype):
    run = lambda backend: jax.jit(lambda op: with_derivatives(op, dtype))(
        flow_operator(2, 2, "gauss", backend, cells=(7, 3))
    )
    expected = run("xla")
    for vector_bytes in 16, 64:
        machine(vector_bytes)
        assert_close(run("llvm"), expected, 1e-12 if dtype is np.float64 else 2e-4)


def test_the_code_compiles_to_vector_instructions_for_aarch64(machine, monkeypatch):
    launched, real, llvm = [], ffi.launch, host._llvm()
    monkeypatch.setattr(ffi, "launch", lambda *given: launched.append(given[:2]) or real(*given))
    machine(vector_bytes=16)
    jax.jit(with_derivatives).lower(flow_operator(2, 2, "gauss", "llvm"))
    llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple("aarch64-apple-darwin").create_target_machine()
    module = llvm.parse_assembly(
        host.module_text(host.needed_by(ffi.entry_point(*launched[0])).values())
    )
    module.verify()
    assert "fmla.2d" in target.emit_assembly(module)


def summed(u, table):
    """Add the sum of `u` over each cell to its nodes."""
    nodal = Slot(Nodal(len(u), ((np.ones((1, table.shape[1])),),)), u, table)
    return in_cells(lambda u: [u], [nodal], [nodal], len(table), u.dtype)[0]


@settings(max_examples=25)
@given(st.integers(1, 40), st.integers(1, 30), st.integers(1, 7), st.integers(1, 5))
def test_tasks_share_any_cells_nodes_and_members(cells, nodes, tasks, members):
    random = np.random.default_rng(cells)
    table = random.integers(nodes, size=(cells, 2), dtype=np.int32)
    us, expected = random.normal(size=(members, nodes)), np.zeros((members, nodes))
    np.add.at(expected, (slice(None), table), us[:, table].sum(2, keepdims=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(host, "cores", lambda: tasks)
        patch.setattr(cpu, "_TASK_STEPS", 1)
        assert_close(jax.jit(jax.vmap(lambda u: summed(u, table)))(us), expected, 1e-13)


def test_threads_repeat_a_result_exactly_on_shuffled_cells(machine):
    space = jf.Space(scrambled((12, 11, 3), jitter=0.2), 2)
    u, apply = random_field(space), jax.jit(lambda op, u: op(u))
    expected = apply(jf.Operator(space, nonlinear, backend="xla"), u)
    machine(tasks=5)
    op = jf.Operator(space, nonlinear, backend="llvm")
    results = {np.asarray(apply(op, u)).tobytes() for _ in range(50)}
    assert len(results) == 1
    assert_close(np.frombuffer(results.pop()), expected, 1e-13)


def test_a_damaged_table_stays_within_the_field():
    table = np.array([[0, 1], [2, 2**30], [-5, 1], [1, 2]], np.int32)
    np.testing.assert_array_equal(summed(jnp.ones(3), table), [2, 6, 8])


def test_several_devices_each_run_the_kernel(devices):
    def energy(devices, backend):
        space = jf.Space(curved((6, 4)), 2, devices=devices)
        op, u = jf.Operator(space, nonlinear, backend=backend), space.interpolate(jnp.sum)
        return jax.jit(jax.value_and_grad(lambda scale: jnp.sum(op(scale * u) ** 2)))(0.7)

    assert_close(energy(devices(3), "llvm"), energy(None, "xla"), 1e-12)


def test_an_unknown_interface_gives_the_xla_path_and_one_warning(monkeypatch):
    space = jf.Space(jf.box(5), 1)
    mass = lambda backend: jax.jit(lambda u: jf.Helmholtz(space, 0, 1, backend=backend)(u).sum())
    monkeypatch.setattr(ffi, "_version", lambda: (1, 0))
    monkeypatch.setattr(dispatch, "_warned", set())
    jax.clear_caches()
    with warnings.catch_warnings(record=True, action="always") as caught:
        totals = [mass("auto")(jnp.ones(6, dtype)) for dtype in PRECISIONS]
    assert totals == pytest.approx([1, 1])
    assert ["version 1.0" in str(each.message) for each in caught] == [True]
    assert jf.default_backend() == "xla"
    with pytest.raises(ValueError, match=r"backend='llvm' cannot run.*version 1\.0"):
        mass("llvm")(jnp.ones(6))
    jax.clear_caches()


def test_a_point_function_beyond_the_kernel_is_refused_or_left_to_xla(monkeypatch):
    monkeypatch.setattr(dispatch, "_warned", set())
    space, point = jf.Space(jf.box(2), 1), lambda u, grad_u, x, _: (jax.lax.lgamma(u), 0)
    total = lambda backend: jf.Operator(space, point, backend=backend)(jnp.full(3, 4.0)).sum()
    with pytest.raises(ValueError, match=r"backend='llvm' cannot run.*'lgamma'"):
        total("llvm")
    with pytest.warns(UserWarning, match=r"XLA path.*'lgamma'"):
        assert total("auto") == pytest.approx(math.log(6))


def test_an_exported_program_needs_no_kernel():
    space = jf.Space(curved((3, 2)), 2)
    op, u = jf.Operator(space, nonlinear), random_field(space)
    apply = jax.jit(lambda u: op(u))
    expected, exported = apply(u), jax.export.export(apply)(u)
    assert "jaxfem_kernel" not in exported.mlir_module()
    assert_close(exported.call(u), expected, 1e-13)


CACHED = """
import sys, jax, jax.numpy as jnp, jaxfem as jf
jax.config.update("jax_compilation_cache_dir", sys.argv[1])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
op, events = jf.Helmholtz(jf.Space(jf.box((9, 2)), 1), 0, 3, backend="llvm"), []
lowered = jax.jit(lambda op, u: op(u).sum()).lower(op, u := jnp.ones(30))
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
print(f"{lowered.compile()(op, u):.4f}", any(event.endswith("cache_hits") for event in events))
"""


@pytest.mark.slow
def test_a_second_process_runs_the_kernel_from_the_persistent_cache(tmp_path, local_processes):
    command = [sys.executable, "-c", CACHED, tmp_path]
    run = lambda: subprocess.check_output(command, env=local_processes, text=True).split()
    assert [run(), run()] == [["3.0000", "False"], ["3.0000", "True"]]

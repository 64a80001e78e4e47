"""Let XLA call generated routines on its threads, through its foreign function interface (FFI).

This is the only file that knows the layout of the structures in jaxlib's `xla/ffi/api/c_api.h`.
Places in them are counted in words of 8 bytes.
"""

import ctypes
import functools
import re
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Array

from . import host
from .code import INT, INT32, POINTER, Code, Pointer, Routine, Value, routine

_VERSIONS = [(0, 3), (0, 4), (0, 5), (0, 6)]  # those of jaxlib 0.10 to 0.12, which have this layout
_EXTENSION, _API, _CONTEXT, _ARGUMENTS, _RESULTS, _FUTURE = 1, 2, 3, 7, 12, 21  # of a call frame
_BUFFERS, _DATA = 2, 3  # after a list's size, and of a buffer
_METADATA_EXTENSION, _METADATA, _METADATA_VERSION = 1, 3, 3
_DESTROY_ERROR, _SCHEDULE, _CREATE_FUTURE, _SET_AVAILABLE = 8, 17, 19, 20  # of the API's table

# A job is what one call's tasks share. The buffers' addresses follow, then a pair for each task.
_RUNNING, _JOB_API, _JOB_FUTURE, _WORK, _FINISH, _JOB_BUFFERS = range(6)
_registered: set[str] = set()


@functools.cache
def _version() -> tuple[int, ...]:
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h")
    text = header.read_text("utf-8") if header.exists() else ""
    return tuple(map(int, re.findall(r"#define XLA_FFI_API_M(?:AJ|IN)OR (\d+)", text)))


def obstacle() -> str | None:
    """Return why this jaxlib cannot call the CPU kernels, or None if it can."""
    if _version() in _VERSIONS:
        return None
    found = ".".join(map(str, _version())) or "unknown"
    return f"the CPU kernels do not know this jaxlib's foreign function interface (version {found})"


def _ask(code: Code, api: Value, function: int, record: Pointer, *fields: Value) -> Value:
    """Call one of the API's functions with a record of these fields, and return its error."""
    record.of(INT)[0] = 8 * (2 + len(fields))
    for i, field in enumerate([0, *fields], 1):
        record[i] = field
    return code.call(Pointer(api, POINTER)[function], record, result=POINTER)


def _run_task(code: Code, pair: Value) -> None:
    """Do one task. The last to end finishes the job and tells XLA, so no thread ever waits."""
    record, job = code.local(POINTER, 3), Pointer(Pointer(pair, POINTER)[0], POINTER)
    code.call(job[_WORK], job + _JOB_BUFFERS, Pointer(pair, INT)[1])
    running = code.emit(INT, f"atomicrmw sub {(job + _RUNNING).address}, i64 1 acq_rel")

    def finish() -> None:
        code.call(job[_FINISH], job + _JOB_BUFFERS)
        _ask(code, job[_JOB_API], _SET_AVAILABLE, record, job[_JOB_FUTURE])

    code.unless(running.compare("ne", 1), finish)


def _execute(code: Code, frame: Pointer, record: Pointer, work: Value, finish: Value) -> None:
    def data(start: int, index: Value | int) -> Value:
        return Pointer(Pointer(frame[start + _BUFFERS], POINTER)[index], POINTER)[_DATA]

    arguments, results = frame.of(INT)[_ARGUMENTS], frame.of(INT)[_RESULTS] - 1
    tasks = Pointer(data(_ARGUMENTS, 0), INT32)[0].cast("zext", INT)
    job, api = Pointer(data(_RESULTS, results), POINTER), frame[_API]
    buffers = job + _JOB_BUFFERS
    with code.loop(arguments) as i:
        buffers[i] = data(_ARGUMENTS, i)
    with code.loop(results) as i:
        buffers[arguments + i] = data(_RESULTS, i)

    def on_threads() -> None:
        task = routine("task", [POINTER], _run_task)
        _ask(code, api, _CREATE_FUTURE, record, code.constant(POINTER, 0))
        frame[_FUTURE] = job[_JOB_FUTURE] = record[2]
        job.of(INT)[_RUNNING], job[_JOB_API], job[_WORK], job[_FINISH] = tasks, api, work, finish
        pairs = buffers + (arguments + results)
        with code.loop(tasks) as i:
            pairs[2 * i], pairs.of(INT)[2 * i + 1] = job.address, i
        with code.loop(tasks, 1) as i:
            pair = (pairs + 2 * i).address
            error = _ask(code, api, _SCHEDULE, record, frame[_CONTEXT], code.value(task), pair)
            discard = lambda: _ask(code, api, _DESTROY_ERROR, record, error)
            # An error says that there is no thread pool.
            code.unless(error.compare("eq", 0), lambda: (discard(), code.call(task, pair)))
        code.call(task, pairs)

    code.branch(tasks.compare("eq", 1), lambda: code.call(work, buffers, 0), on_threads)


def _handle(code: Code, address: Value, work: Value, finish: Value) -> Value:
    """Run the tasks, or give the interface's version if XLA asks for the handler's metadata."""
    record, frame = code.local(POINTER, 5), Pointer(address, POINTER)
    extension, execute = Pointer(frame[_EXTENSION], POINTER), code.local(INT32, 1)

    def describe() -> None:
        version = (Pointer(extension[_METADATA], INT) + _METADATA_VERSION).of(INT32)
        version[0], version[1], version[2], execute[0] = *_version(), 0, 0  # and no traits

    execute[0] = 1
    is_other = lambda: extension.of(INT32)[2].compare("ne", _METADATA_EXTENSION)
    code.unless(extension.address.compare("eq", 0), lambda: code.unless(is_other(), describe))
    code.unless(execute[0].compare("eq", 0), lambda: _execute(code, frame, record, work, finish))
    return code.constant(POINTER, 0)  # no error


_handler = functools.cache(lambda: routine("handle", [POINTER] * 3, _handle))


def entry_point(work: Routine, finish: Routine) -> Routine:
    """Return the FFI handler that runs these routines, as `launch` describes."""
    return routine("kernel", [POINTER], lambda code, at: code.call(_handler(), at, work, finish))


def launch(
    work: Routine,
    finish: Routine,
    sizes: np.ndarray,
    inputs: Sequence[Array],
    outputs: Sequence[jax.ShapeDtypeStruct],
) -> Sequence[Array]:
    """Run `work(buffers, task)` for `sizes[0]` tasks and, if there are several, `finish(buffers)`.

    `buffers` holds the addresses of the int32 `sizes`, the inputs and the outputs. The target's
    name is a digest of its code, so a program from JAX's persistent cache finds it again.
    """
    handler = entry_point(work, finish)
    if handler.name not in _registered:
        function = ctypes.CFUNCTYPE(None)(host.address(handler))
        jax.ffi.register_ffi_target(handler.name, jax.ffi.pycapsule(function), platform="cpu")
        _registered.add(handler.name)
    words = _JOB_BUFFERS + 1 + len(inputs) + len(outputs) + 2 * int(sizes[0])
    job = jax.ShapeDtypeStruct((8 * words,), np.uint8)
    return jax.ffi.ffi_call(handler.name, [*outputs, job])(sizes.astype(np.int32), *inputs)[:-1]

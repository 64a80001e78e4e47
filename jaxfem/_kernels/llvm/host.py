"""The CPU in use: what it offers, and how to compile a routine for it."""

import functools
import os
import threading
from collections.abc import Iterable
from typing import Any

from .code import Routine

_lock = threading.Lock()
_compiled: set[str] = set()  # the engine keeps their code for the life of the process


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding  # only a CPU needs it, and it is large

    llvmlite.binding.initialize_native_target()
    llvmlite.binding.initialize_native_asmprinter()
    return llvmlite.binding


@functools.cache
def vector_bytes() -> int:
    """Return the size of a vector register: AVX-512's, AVX's, or that of SSE and NEON."""
    features = _llvm().get_host_cpu_features()
    return 64 if features.get("avx512f") else 32 if features.get("avx") else 16


def cores() -> int:
    """Return the number of cores that this process may use, which is that of XLA's threads."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _engine() -> Any:
    llvm = _llvm()
    name, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(name, features, opt=2, jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


def needed_by(routine: Routine) -> dict[str, Routine]:
    """Return a routine and all that it calls, by name."""
    found = {routine.name: routine}
    for callee in routine.callees:
        found |= needed_by(callee)
    return found


def module_text(defined: Iterable[Routine]) -> str:
    """Return a module that defines these routines, and declares the others that they call."""
    routines = {each.name: each for each in defined}
    called = (callee for each in routines.values() for callee in each.callees)
    declarations = {callee.declaration for callee in called if callee.name not in routines}
    declarations = declarations.union(*(each.externals for each in routines.values()))
    return "\n".join([*sorted(declarations), *(each.definition for each in routines.values())])


def address(routine: Routine) -> int:
    """Return the address of a routine's machine code. No routine is compiled twice."""
    with _lock:
        new = [each for name, each in needed_by(routine).items() if name not in _compiled]
        if new:
            _engine().add_module(module := _llvm().parse_assembly(module_text(new)))
            _engine().finalize_object()
            _engine().remove_module(module)  # the machine code stays
            _compiled.update(each.name for each in new)
        return _engine().get_function_address(routine.name)

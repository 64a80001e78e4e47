"""Write functions in LLVM's textual intermediate representation, in a syntax like that of C.

The code is in static single assignment form and has explicit vectors, so it needs none of LLVM's
optimisers, which would take several times as long as its code generator.
"""

import contextlib
import dataclasses
import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np


class Type(NamedTuple):
    """A scalar type by LLVM's name for it, or a vector of `width` such scalars."""

    scalar: str
    width: int = 0

    def __str__(self) -> str:
        return f"<{self.width} x {self.scalar}>" if self.width else self.scalar

    @classmethod
    def of_floats(cls, dtype: np.dtype, width: int = 0) -> "Type":
        return cls({"float32": "float", "float64": "double"}[dtype.name], width)

    @property
    def is_float(self) -> bool:
        return self.scalar in ("float", "double")

    @property
    def scalar_bytes(self) -> int:
        return {"i8": 1, "i32": 4, "float": 4}.get(self.scalar, 8)

    @property
    def bytes(self) -> int:
        return self.scalar_bytes * max(self.width, 1)

    @property
    def element(self) -> "Type":
        return Type(self.scalar)

    @property
    def suffix(self) -> str:
        """The type as it is spelt in the name of an intrinsic."""
        scalar = {"float": "f32", "double": "f64"}.get(self.scalar, self.scalar)
        return f"v{self.width}{scalar}" if self.width else scalar

    def of(self, scalar: str) -> "Type":
        return Type(scalar, self.width)


VOID, BYTE, INT32, INT, POINTER = map(Type, ("void", "i8", "i32", "i64", "ptr"))


def _operator(on_floats: str, on_integers: str, swap: bool = False) -> Any:
    def method(self: "Value", other: Any) -> "Value":
        other = self.like(other)
        a, b = (other, self) if swap else (self, other)
        # `contract` lets a product and a sum become one instruction.
        name = f"{on_floats} contract" if self.type.is_float else on_integers
        return self.code.emit(self.type, f"{name} {a}, {b.name}")

    return method


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """A register or a constant. Python numbers mix with it, and integers divide as unsigned."""

    code: "Code"
    type: Type
    name: str

    __array_ufunc__ = None  # NumPy scalars defer to the methods below
    __add__ = __radd__ = _operator("fadd", "add")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __sub__ = _operator("fsub", "sub")
    __rsub__ = _operator("fsub", "sub", swap=True)
    __truediv__ = _operator("fdiv", "")
    __rtruediv__ = _operator("fdiv", "", swap=True)
    __floordiv__ = _operator("", "udiv")
    __and__ = _operator("", "and")
    __lshift__ = _operator("", "shl")
    __rshift__ = _operator("", "ashr")

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __neg__(self) -> "Value":
        return self.code.emit(self.type, f"fneg {self}")

    def like(self, other: Any) -> "Value":
        """Return `other`, as a constant of this value's type if it is a Python number."""
        return other if isinstance(other, Value) else self.code.constant(self.type, other)

    def compare(self, predicate: str, other: Any) -> "Value":
        name = "fcmp" if self.type.is_float else "icmp"
        return self.code.emit(
            self.type.of("i1"), f"{name} {predicate} {self}, {self.like(other).name}"
        )

    def where(self, condition: "Value", otherwise: Any) -> "Value":
        return self.code.emit(self.type, f"select {condition}, {self}, {self.like(otherwise)}")

    def cast(self, instruction: str, to: Type) -> "Value":
        return self.code.emit(to, f"{instruction} {self} to {to}")

    def intrinsic(self, name: str, *others: Any) -> "Value":
        """Apply an intrinsic whose operands and result all have this value's type."""
        arguments = self, *map(self.like, others)
        return self.code.external(f"llvm.{name}.{self.type.suffix}", self.type, *arguments)

    def sum(self) -> "Value":
        """Add up the lanes of a vector of floats, in the order that suits the CPU."""
        scalar, name = self.type.element, f"@llvm.vector.reduce.fadd.{self.type.suffix}"
        self.code.externals.add(f"declare {scalar} {name}({scalar}, {self.type})")
        return self.code.emit(scalar, f"call reassoc {scalar} {name}({scalar} -0.0, {self})")

    def splat(self, width: int) -> "Value":
        """Return a vector with this scalar in every lane."""
        vector = Type(self.type.scalar, width)
        first = self.code.emit(vector, f"insertelement {vector} poison, {self}, i32 0")
        everywhere = f"{vector.of('i32')} zeroinitializer"
        return self.code.emit(vector, f"shufflevector {first}, {vector} poison, {everywhere}")


@dataclasses.dataclass(frozen=True, eq=False)
class Pointer:
    """An address, which is indexed and advanced in units of its element's type."""

    address: Value
    element: Type

    def __add__(self, index: Value | int) -> "Pointer":
        if not isinstance(index, Value) and index == 0:
            return self
        offset = index if isinstance(index, Value) else f"i64 {index}"
        text = f"getelementptr inbounds {self.element}, {self.address}, {offset}"
        return Pointer(self.address.code.emit(POINTER, text), self.element)

    def __getitem__(self, index: Value | int) -> Value:
        text = f"load {self.element}, {(self + index).address}, align {self.element.scalar_bytes}"
        return self.address.code.emit(self.element, text)

    def __setitem__(self, index: Value | int, value: Any) -> None:
        code, place = self.address.code, (self + index).address
        value = value if isinstance(value, Value) else code.constant(self.element, value)
        code.emit(VOID, f"store {value}, {place}, align {self.element.scalar_bytes}")

    def store(self, value: Value | float) -> None:
        self[0] = value

    def add(self, value: Value | float) -> None:
        """Add to what is stored here."""
        self[0] = self[0] + value

    def of(self, element: Type) -> "Pointer":
        return Pointer(self.address, element)

    def clear(self, count: Value | int) -> None:
        """Set `count` elements to zero."""
        code, size = self.address.code, count * self.element.bytes
        zero, is_volatile = code.constant(BYTE, 0), code.constant(Type("i1"), 0)
        code.external("llvm.memset.p0.i64", VOID, self.address, zero, size, is_volatile)

    def prefetch(self) -> None:
        """Start to bring this address into the second level of cache. It need not be valid."""
        read, locality, data = (self.address.code.constant(INT32, n) for n in (0, 2, 1))
        self.address.code.external("llvm.prefetch.p0", VOID, self.address, read, locality, data)


@dataclasses.dataclass(frozen=True, eq=False)
class Routine:
    """A function whose name is a digest of its code and of all the code that it calls."""

    name: str
    result: Type
    declaration: str
    definition: str
    callees: tuple["Routine", ...]
    externals: frozenset[str]  # declarations of intrinsics and of the C library's functions


Arguments = Value | Pointer | Routine | int


class Code:
    """The body of a function, while it is being written."""

    def __init__(self):
        self.parts: list[list[str]] = [[]]
        self.lines = self.parts[0]
        self.callees: dict[str, Routine] = {}
        self.externals: set[str] = set()
        self._numbers = itertools.count()

    def emit(self, result: Type, instruction: str) -> Value:
        name = f"%v{next(self._numbers)}"
        self.lines.append(instruction if result == VOID else f"{name} = {instruction}")
        return Value(self, result, name)

    def constant(self, kind: Type, number: float) -> Value:
        if kind.is_float:  # LLVM writes both precisions as the bits of a float64
            with np.errstate(over="ignore"):
                rounded = np.float64(np.float32(number) if kind.scalar == "float" else number)
            text = f"0x{rounded.view(np.uint64):016X}"
        else:
            text = "null" if kind == POINTER else str(int(number))
        return Value(self, kind, f"splat ({kind.scalar} {text})" if kind.width else text)

    def value(self, argument: Arguments) -> Value:
        """Return the address of a pointer or a routine, or a Python integer as an `INT`."""
        if isinstance(argument, Routine):
            self.callees[argument.name] = argument
            return Value(self, POINTER, f"@{argument.name}")
        if isinstance(argument, Pointer):
            return argument.address
        return argument if isinstance(argument, Value) else self.constant(INT, argument)

    def call(self, function: Routine | Value, *arguments: Arguments, result: Type = VOID) -> Value:
        """Call a routine, or an address that returns a `result`."""
        result = function.result if isinstance(function, Routine) else result
        listed = ", ".join(str(self.value(argument)) for argument in arguments)
        return self.emit(result, f"call {result} {self.value(function).name}({listed})")

    def external(self, name: str, result: Type, *arguments: Arguments) -> Value:
        """Call one of LLVM's intrinsics, or a function of the C library."""
        types = ", ".join(str(self.value(argument).type) for argument in arguments)
        self.externals.add(f"declare {result} @{name}({types})")
        return self.call(Value(self, POINTER, f"@{name}"), *arguments, result=result)

    def local(self, element: Type, count: int) -> Pointer:
        """Allocate an array on the stack. This must come before any loop or branch."""
        return Pointer(self.emit(POINTER, f"alloca {element}, i64 {count}, align 64"), element)

    @contextlib.contextmanager
    def loop(self, stop: Value | int, start: Value | int = 0) -> Iterator[Value]:
        """Repeat the block for each index from `start` up to `stop`, and at least once."""
        label = f"loop{next(self._numbers)}"
        index = Value(self, INT, f"%{label}.index")
        self.lines += [
            f"br label %{label}.entry",
            f"{label}.entry: br label %{label}",
            f"{label}: {index.name} = phi i64 [{self.value(start).name}, %{label}.entry], "
            f"[%{label}.next, %{label}.latch]",
        ]
        yield index
        self.lines += [
            f"br label %{label}.latch",
            f"{label}.latch: %{label}.next = add nsw {index}, 1",
            f"%{label}.more = icmp slt i64 %{label}.next, {self.value(stop).name}",
            f"br i1 %{label}.more, label %{label}, label %{label}.end",
            f"{label}.end:",
        ]

    def branch(
        self, condition: Value, usually: Callable[[], Any], rarely: Callable[[], Any]
    ) -> None:
        """Run the code that `usually` writes if the condition holds, and else that of `rarely`."""
        label, weights = f"if{next(self._numbers)}", '!prof !{!"branch_weights", i32 99, i32 1}'
        self.lines.append(f"br {condition}, label %{label}.yes, label %{label}.no, {weights}")
        for name, write in ("yes", usually), ("no", rarely):
            self.lines.append(f"{label}.{name}:")
            write()
            self.lines.append(f"br label %{label}.end")
        self.lines.append(f"{label}.end:")

    def unless(self, condition: Value, rarely: Callable[[], Any]) -> None:
        self.branch(condition, lambda: None, rarely)

    def bookmark(self) -> list[str]:
        """Return the present place, to which `returning_to` can add code later."""
        marked, self.lines = self.lines, []
        self.parts.append(self.lines)
        return marked

    @contextlib.contextmanager
    def returning_to(self, bookmark: list[str]) -> Iterator[None]:
        """Add instructions without loops or branches at an earlier place."""
        present, self.lines = self.lines, bookmark
        yield
        self.lines = present


def routine(label: str, types: Sequence[Type], body: Callable[..., Any]) -> Routine:
    """Return the function that `body(code, *arguments)` writes. It returns what `body` returns."""
    code = Code()
    arguments = [Value(code, kind, f"%argument{i}") for i, kind in enumerate(types)]
    returned = body(code, *arguments)
    result, listed = VOID if returned is None else returned.type, ", ".join(map(str, arguments))
    lines = *itertools.chain(*code.parts), f"ret {returned or VOID}"
    text = f"({listed}) nounwind {{\n" + "\n".join(lines) + "\n}"
    name = f"jaxfem_{label}_{hashlib.sha256(text.encode()).hexdigest()[:24]}"
    declaration, definition = (
        f"declare {result} @{name}({listed})",
        f"define {result} @{name}{text}",
    )
    callees = tuple(code.callees.values())
    return Routine(name, result, declaration, definition, callees, frozenset(code.externals))

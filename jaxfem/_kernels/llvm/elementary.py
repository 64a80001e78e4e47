"""The operations of a scalar `Program`, on vectors of floats.

The logarithm and the exponential, which every viscosity law needs, are good to 2 ulp and stay in
the vector registers. The rarer functions call the C library for one lane at a time.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .code import POINTER, Code, Pointer, Routine, Type, Value, routine


class _Format(NamedTuple):
    """The properties of a floating-point type that range reduction and the series depend on."""

    limits: np.finfo
    integer: str  # of the same size
    ln2_high: float  # has so few digits that its product with an exponent is exact
    ln2_low: float
    exp_terms: int
    log_terms: int


_FORMATS = {
    "double": _Format(
        np.finfo(np.float64), "i64", 2977044471 / 2**32, 1.9082149292705877e-10, 13, 10
    ),
    "float": _Format(np.finfo(np.float32), "i32", 45426 / 2**16, math.log(2) - 45426 / 2**16, 7, 4),
}


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Apply Horner's rule to the even and the odd terms apart, which halves the latency."""
    square = x * x
    horner = lambda terms: functools.reduce(lambda total, c: square * total + c, terms[::-1])
    return x * horner(coefficients[1::2]) + horner(coefficients[::2])


def _reduced_exp(x: Value) -> tuple[Value, Value, Value]:
    """Return p and two powers of 2 such that exp(x) = (1 + p) × first × second."""
    form = _FORMATS[x.type.scalar]
    digits, bias = form.limits.nmant, form.limits.maxexp - 1
    limit = 1.1 * bias * math.log(2)  # the result has overflowed or vanished by then
    x = x.where(x.compare("ult", limit), limit)
    x = x.where(x.compare("ugt", -limit), -limit)
    shift = 1.5 * 2.0**digits  # adding it leaves the nearest integer in the last bits
    shifted = x * (1 / math.log(2)) + shift
    whole = shifted - shift
    rest = x - whole * form.ln2_high - whole * form.ln2_low
    series = _polynomial(rest, [1 / math.factorial(n) for n in range(2, form.exp_terms + 1)])
    bits = lambda value: value.cast("bitcast", x.type.of(form.integer))
    exponent = bits(shifted) - bits(x.like(shift))
    power = lambda exponent: ((exponent + bias) << digits).cast("bitcast", x.type)
    half = exponent >> 1
    return rest + rest * rest * series, power(half), power(exponent - half)


def _exp(x: Value) -> Value:
    rest, first, second = _reduced_exp(x)
    return (1 + rest) * first * second


def _expm1(x: Value) -> Value:
    rest, first, second = _reduced_exp(x)
    scale = first * second
    moderate = x.compare("olt", 40)
    return (rest * scale + (scale - 1)).where(moderate, (1 + rest) * first * second)


def _tanh(x: Value) -> Value:
    decay = _expm1(-2 * x.intrinsic("fabs"))
    return (decay / (decay + 2)).intrinsic("copysign", x)


def _log(x: Value) -> Value:
    """Write x as 2ᵏ (1 + f) with 1 + f between √½ and √2, and sum the series of 2 artanh."""
    form = _FORMATS[x.type.scalar]
    bits = lambda value: value.cast("bitcast", x.type.of(form.integer))
    exponent = (bits(x) - bits(x.like(math.sqrt(0.5)))) >> form.limits.nmant
    f = (bits(x) - (exponent << form.limits.nmant)).cast("bitcast", x.type) - 1
    if form.integer != "i32":  # before AVX-512, only 32-bit integers convert as a vector
        exponent = exponent.cast("trunc", x.type.of("i32"))
    k, s = exponent.cast("sitofp", x.type), f / (2 + f)
    square = s * s
    series = square * _polynomial(square, [2 / (2 * n + 3) for n in range(form.log_terms)])
    result = k * form.ln2_high + (f - (s * (f - series) - k * form.ln2_low))
    # As everywhere in XLA on a CPU, a subnormal number counts as zero.
    result = result.where(x.compare("uge", float(form.limits.tiny)), -math.inf)
    return result.where(x.compare("olt", math.inf), x).where(x.compare("oge", 0), math.nan)


def _log1p(x: Value) -> Value:
    rounded = 1 + x
    correction = (x - (rounded - 1)) / rounded
    return _log(rounded) + correction.where(correction.intrinsic("fabs").compare("olt", 1), 0)


@functools.cache
def _by_lane(name: str, vector: Type, operands: int) -> Routine:
    """Return a routine that replaces its first vector by a function of the C library."""
    name += "f" * (vector.scalar == "float")

    def body(code: Code, address: Value) -> None:
        lanes = Pointer(address, vector.element)
        with code.loop(vector.width) as lane:
            arguments = [lanes[lane + i * vector.width] for i in range(operands)]
            lanes[lane] = code.external(name, vector.element, *arguments)

    return routine(name, [POINTER], body)


_PREDICATES = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge"}
_INTRINSICS = {"abs": "fabs", "max": "maximum", "min": "minimum"}
_INTRINSICS |= {name: name for name in ("ceil", "floor", "sqrt")}
_INLINE: dict[str, Callable[..., Value]] = {
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y,
    "div": lambda x, y: x / y,
    "neg": lambda x: -x,
    "select": lambda holds, x, y: x.where(holds.compare("une", 0), y),
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "tanh": _tanh,
}


def apply(exchange: Pointer, name: str, *arguments: Any) -> Value:
    """Apply one of `program.OPERATIONS`. `exchange` has room for two vectors of the type."""
    code, vector = exchange.address.code, exchange.element
    first, *others = values = [
        each if isinstance(each, Value) else code.constant(vector, each) for each in arguments
    ]
    if name in _INLINE:
        return _INLINE[name](*values)
    if name in _INTRINSICS:
        return first.intrinsic(_INTRINSICS[name], *others)
    if name in _PREDICATES:
        return first.like(1).where(first.compare(_PREDICATES[name], *others), 0)
    for i, value in enumerate(values):
        exchange[i] = value
    code.call(_by_lane(name, vector, len(values)), exchange)
    return exchange[0]

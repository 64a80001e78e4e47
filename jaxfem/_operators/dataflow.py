"""Read off a traced integrand how it depends on the fields, and which factors are coefficients.

Picard's method lags coefficients: in k(u) ∇u, η(∇v) ∇v or ∇v·v it keeps the gradient, and takes the
other factor from the last iterate. So a factor is a coefficient if it depends on the fields, and
multiplies one that is proportional to gradients. All other nonlinearity is left to Newton's method:
reactions, the product of two gradients, and factors on a sum such as I + ∇u or ∇u + g.
"""

from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal
from jaxtyping import Array

from .._tracing import is_concrete
from .weak_form import Integrand, Values

_PRODUCTS = {"mul", "dot_general", "div"}
# These are linear in their floating-point operands, and take indices or a mask as well.
_INDEXED = {"select_n", "gather", "scatter", "scatter-add", "dynamic_slice", "dynamic_update_slice"}
_LINEAR = _INDEXED | {
    *("add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "convert_element_type", "copy"),
    *("broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "tile", "pad", "slice"),
    *("concatenate", "split", "stack", "unstack"),
}


class _Dependence(NamedTuple):
    """How a value depends on the inputs, of which 2i is field i and 2i + 1 its gradient."""

    inputs: frozenset[int] = frozenset()  # those that it reads other than through a coefficient
    is_homogeneous: bool = False  # true if it is proportional to them, or is the constant 0

    @property
    def is_gradient(self) -> bool:
        return self.is_homogeneous and any(each % 2 for each in self.inputs)


class _Operation(NamedTuple):
    """One equation of the trace. Values are known by their numbers."""

    jaxpr: Jaxpr  # of this equation alone
    operands: list[int]
    results: list[int]
    coefficient: int | None  # the operand that is lagged
    is_linear: bool  # once that is lagged


class Dataflow:
    """The operations of an integrand at one point, with nested calls inlined.

    Output 2i is the source of field i, and 2i + 1 its flux.

    Attributes:
        coefficients: The shape of each lagged coefficient, by its number.
        velocities: The numbers of those that only convect a field in its own equation.
        is_quasilinear: Whether the integrand is linear once the coefficients are lagged.
    """

    def __init__(self, integrand: Integrand, fields: Values, x: Array, normal: Array):
        at_point = lambda fields: integrand(fields, x, normal)
        closed, results = jax.make_jaxpr(at_point, return_shape=True)(fields)
        self._structure, inputs = jax.tree.structure(results), range(len(closed.in_avals))
        self._dependence = [_Dependence(frozenset([i]), True) for i in inputs]
        self._shapes = [leaf.shape for leaf in jax.tree.leaves(fields)]
        self._constants: dict[int, Any] = {}
        self._operations: list[_Operation] = []
        self._outputs = self._inline(closed, list(inputs))

        reached = {number: set() for number in self._outputs}
        for output, number in enumerate(self._outputs):
            reached[number].add(output)
        convects: dict[int, bool] = {}
        self.is_quasilinear = True
        for step in reversed(self._operations):
            if outputs := set().union(*(reached.get(each, ()) for each in step.results)):
                for operand in set(step.operands) - {step.coefficient}:
                    reached.setdefault(operand, set()).update(outputs)
                self.is_quasilinear &= step.is_linear
                if step.coefficient is not None:
                    kept = self._dependence[step.results[0]].inputs
                    is_own = all(each % 2 == 0 and kept == {each + 1} for each in outputs)
                    convects[step.coefficient] = convects.get(step.coefficient, True) and is_own
        self.coefficients = {number: self._shapes[number] for number in sorted(convects)}
        self.velocities = {number for number in convects if convects[number]}

    @property
    def is_constant(self) -> bool:
        """Whether the integrand's derivative by the fields is zero."""
        return not any(self._dependence[each].inputs for each in self._outputs)

    def is_convected(self, field: int) -> bool:
        """Return whether a field's source may have its gradient, or its flux its value."""
        source, flux = (self._dependence[self._outputs[2 * field + i]].inputs for i in (0, 1))
        return 2 * field + 1 in source or 2 * field in flux

    def is_constraint(self, field: int) -> bool:
        """Return whether a field is absent from its own equation, as a Lagrange multiplier is."""
        own = {2 * field, 2 * field + 1}
        return not any(own & self._dependence[self._outputs[each]].inputs for each in own)

    def coefficients_at(self, fields: Values) -> dict[int, Array]:
        numbers = list(self.coefficients)
        return dict(zip(numbers, self._evaluate(fields, numbers, {}), strict=True))

    def with_coefficients(self, coefficients: dict[int, Array], fields: Values) -> Values:
        """Evaluate the integrand with these values in place of the coefficients."""
        return self._structure.unflatten(self._evaluate(fields, self._outputs, coefficients))

    def _evaluate(self, fields: Values, wanted: list[int], given: dict[int, Array]) -> list[Array]:
        needed, steps = set(wanted), []
        for step in reversed(self._operations):
            if needed.intersection(step.results):
                needed.update(set(step.operands) - (given.keys() & {step.coefficient}))
                steps.append(step)
        values = dict(enumerate(jax.tree.leaves(fields))) | self._constants
        for step in reversed(steps):
            operands = [
                given[each].astype(variable.aval.dtype)  # pyright: ignore
                if each == step.coefficient and each in given
                else values[each]
                for each, variable in zip(step.operands, step.jaxpr.invars, strict=True)
            ]
            results = jax.core.eval_jaxpr(step.jaxpr, [], *operands)
            values.update(zip(step.results, results, strict=True))
        return [jnp.asarray(values[each]) for each in wanted]

    def _new_value(self, dependence: _Dependence, shape: tuple[int, ...]) -> int:
        self._dependence.append(dependence)
        self._shapes.append(shape)
        return len(self._shapes) - 1

    def _new_constant(self, value: Any) -> int:
        is_number = is_concrete(value) and not np.shape(value)
        is_zero = (
            is_number
            and jnp.issubdtype(jax.typeof(value).dtype, jnp.number)
            and not np.asarray(value)
        )
        number = self._new_value(_Dependence(is_homogeneous=is_zero), np.shape(value))
        self._constants[number] = value
        return number

    def _inline(self, closed: Any, arguments: list[int]) -> list[int]:
        jaxpr = closed.jaxpr
        known = [*map(self._new_constant, closed.consts), *arguments]
        numbers = dict(zip([*jaxpr.constvars, *jaxpr.invars], known, strict=True))
        read = lambda v: self._new_constant(v.val) if isinstance(v, Literal) else numbers[v]
        for equation in jaxpr.eqns:
            operands = list(map(read, equation.invars))
            if equation.primitive.name == "jit":
                results = self._inline(equation.params["jaxpr"], operands)
            else:
                results = self._record(jaxpr, equation, operands)
            numbers.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _record(self, jaxpr: Jaxpr, equation: JaxprEqn, operands: list[int]) -> list[int]:
        name, pairs = equation.primitive.name, list(zip(equation.invars, operands, strict=True))
        is_index = lambda v: name in _INDEXED and not jnp.issubdtype(v.aval.dtype, jnp.floating)
        data = [number for variable, number in pairs if not is_index(variable)]
        dependence, coefficient, is_linear = self._classify(name, data)
        outputs: list[Any] = equation.outvars
        results = [self._new_value(dependence, each.aval.shape) for each in outputs]
        own = {variable: number for variable, number in pairs if not isinstance(variable, Literal)}
        alone = jaxpr.replace(constvars=[], invars=list(own), outvars=outputs, eqns=[equation])
        self._operations.append(
            _Operation(alone, list(own.values()), results, coefficient, is_linear)
        )
        return results

    def _classify(self, name: str, operands: list[int]) -> tuple[_Dependence, int | None, bool]:
        """Return how an operation's result depends on the fields, its coefficient and linearity."""
        parts = [self._dependence[each] for each in operands]
        inputs = frozenset().union(*(each.inputs for each in parts))
        if name in _LINEAR:
            return _Dependence(inputs, all(each.is_homogeneous for each in parts)), None, True
        if name in _PRODUCTS:
            for kept, other in [(0, 1)] if name == "div" else [(0, 1), (1, 0)]:
                if not parts[other].inputs and parts[kept].inputs:
                    return parts[kept], None, True
                if parts[kept].is_gradient and not parts[other].is_gradient:
                    return parts[kept], operands[other], True
        return _Dependence(inputs), None, not inputs

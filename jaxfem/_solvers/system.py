"""A weak form with its constraints, as equations on one flat vector."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from .._operators.weak_form import Fields, WeakForm, flatten, unflatten
from .constraints import Constraints


def act(form: WeakForm, x: Array) -> Array:
    return flatten(form.spaces, form(unflatten(form.spaces, x)))


def zeros(form: WeakForm, constraints: Constraints) -> Fields:
    """In the precision of the solve."""
    return tuple(jnp.zeros(space.shape, constraints.lift.dtype) for space in form.spaces)


class Preconditioner(eqx.Module):
    """An approximate inverse of the Jacobian on the unknowns that are not prescribed."""

    @property
    def restart(self) -> int:
        """How many directions FGMRES keeps."""
        return 30

    @abc.abstractmethod
    def prepare(self, form: WeakForm, fields: Fields, constraints: Constraints) -> PyTree:
        """The costly part, at some state. Its arrays may serve for nearby states too."""

    @abc.abstractmethod
    def apply(
        self, prepared: PyTree, jacobian: WeakForm, constraints: Constraints, b: Array
    ) -> Array:
        """Linear in `b`, so that reverse mode transposes it."""


class System(eqx.Module):
    """The unknowns x stand for the fields `lift + project(scales * x)`.

    `scales` has a number for each space, and gives all equations the same units too.
    """

    form: WeakForm
    constraints: Constraints
    load: Array | None = None
    scales: tuple[Any, ...] | None = None

    def flat(self, fields: Sequence[Array]) -> Array:
        return flatten(self.form.spaces, fields)

    def scaled(self, x: Array, power: int = 1) -> Array:
        if self.scales is None:
            return x
        parts = zip(unflatten(self.form.spaces, x), self.scales, strict=True)
        return self.flat([part * jnp.asarray(scale, x.dtype) ** power for part, scale in parts])

    def fields(self, x: Array) -> Fields:
        admissible = self.constraints.lift + self.constraints.project(self.scaled(x))
        return unflatten(self.form.spaces, admissible)

    def unknowns(self, fields: Fields) -> Array:
        x = self.flat(fields).astype(self.constraints.lift.dtype)
        return self.scaled(self.constraints.centre(self.constraints.release(x)), -1)

    def reactions(self, x: Array) -> Array:
        """The residual of every equation, those of prescribed unknowns too."""
        result = self.flat(self.form(self.fields(x)))
        return self.scaled(result if self.load is None else result - self.load)

    def residual(self, x: Array) -> Array:
        return self.constraints.project(self.reactions(x))

    def inverse(self, preconditioner: Preconditioner, prepared: PyTree, x: Array) -> Callable:
        """Approximately, that of the Jacobian of `residual` at `x`."""
        jacobian, constraints = self.form.linearized(self.fields(x)), self.constraints

        def apply(b: Array) -> Array:
            b = constraints.balance(constraints.release(self.scaled(b, -1)))
            y = preconditioner.apply(prepared, jacobian, constraints, b)
            return self.scaled(constraints.centre(constraints.release(y)), -1)

        return apply

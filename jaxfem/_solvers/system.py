"""A weak form with its constraints, as equations on one flat vector."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from .._multigrid import Preconditioner
from .._operators.constraints import Constraints
from .._operators.weak_form import Fields, WeakForm, flatten, unflatten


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

    def whole(self, x: Array) -> Array:
        """The fields with their prescribed values, flat and in the units of the unknowns."""
        return self.scaled(self.flat(self.fields(x)), -1)

    def unknowns(self, fields: Fields) -> Array:
        x = self.flat(fields).astype(self.constraints.lift.dtype)
        return self.scaled(self.constraints.centre(self.constraints.release(x)), -1)

    def reactions(self, x: Array) -> Array:
        """The residual of every equation, those of prescribed unknowns too."""
        result = self.flat(self.form(self.fields(x)))
        return self.scaled(result if self.load is None else result - self.load)

    def residual(self, x: Array) -> Array:
        return self.constraints.project(self.reactions(x))

    def inverse(self, preconditioner: Preconditioner, prepared: PyTree) -> Callable:
        """Approximately, that of the Jacobian of `residual` where `prepared` was made."""
        constraints = self.constraints

        def apply(b: Array) -> Array:
            b = constraints.balance(constraints.release(self.scaled(b, -1)))
            y = preconditioner.apply(prepared, self.form, constraints, b)
            return self.scaled(constraints.centre(constraints.release(y)), -1)

        return apply

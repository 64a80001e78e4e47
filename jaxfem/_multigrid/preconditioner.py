"""This is the interface between Newton's method and its preconditioners."""

import abc

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from .._operators import Constraints, Fields, WeakForm, flatten, unflatten


def act(form: WeakForm, x: Array) -> Array:
    """Apply a form to a flat vector."""
    return flatten(form.spaces, form(unflatten(form.spaces, x)))


def zeros(form: WeakForm, dtype: jnp.dtype) -> Fields:
    """Return a zero field for each of a form's spaces."""
    return tuple(jnp.zeros(space.shape, dtype) for space in form.spaces)


class Preconditioner(eqx.Module):
    """A preconditioner approximates the Jacobian's inverse on the unconstrained unknowns."""

    # What takes over if Newton's method fails with this one.
    fallback: eqx.AbstractVar["Preconditioner | None"]
    # Whether what `prepare` gives is worth keeping while the state changes, at more iterations.
    is_costly: eqx.AbstractVar[bool]

    @abc.abstractmethod
    def prepare(self, form: WeakForm, fields: Fields, constraints: Constraints) -> PyTree:
        """Do the costly set-up at some state. The result may serve for nearby states too."""

    @abc.abstractmethod
    def apply(self, prepared: PyTree, form: WeakForm, constraints: Constraints, b: Array) -> Array:
        """Apply the inverse. It is linear in `b`, so that reverse mode can transpose it."""

"""A preconditioner need not be exact, so it can run in float32 inside a solve in float64."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from .._operators import Constraints, Fields, WeakForm
from .._tracing import in_precision
from .preconditioner import Preconditioner


class MixedPrecision(Preconditioner):
    """This prepares and applies another preconditioner on float32 copies of its arguments."""

    inner: Preconditioner
    fallback: Preconditioner | None
    is_costly: bool = eqx.field(static=True)

    def __init__(self, inner: Preconditioner):
        self.inner, self.fallback, self.is_costly = inner, inner.fallback, inner.is_costly

    def prepare(self, form: WeakForm, fields: Fields, constraints: Constraints) -> PyTree:
        # Rounded afterwards, the factors of a singular matrix would have too small a shift.
        inner, *arguments = in_precision((self.inner, form, fields, constraints), jnp.float32)
        return inner.prepare(*arguments)

    def apply(self, prepared: PyTree, form: WeakForm, constraints: Constraints, b: Array) -> Array:
        inner, *arguments = in_precision((self.inner, form, constraints, b), jnp.float32)
        return inner.apply(prepared, *arguments).astype(b.dtype)

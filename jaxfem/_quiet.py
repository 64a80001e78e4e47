"""A context in which a solve that fails gives NaN, even one that was told to raise."""

from contextlib import AbstractContextManager

import jax

# JAX's caches tell its values apart, so a user's jitted function is traced again within it.
_is_quiet = jax.make_user_context(default_value=False)


def failing_quietly() -> AbstractContextManager:
    """Trace solves as if they had `throw=False`."""
    return _is_quiet(True)


def throws(throw: bool) -> bool:
    """Return whether a solve with this option is to raise."""
    return throw and not _is_quiet.value

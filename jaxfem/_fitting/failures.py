"""Tell a prediction that has no answer at these parameters from a fault in the program."""

import logging
from collections.abc import Callable
from typing import TypeVar

import equinox as eqx
import jax

Result = TypeVar("Result")


def _is_failure(error: BaseException | None) -> bool:
    return isinstance(error, eqx.EquinoxRuntimeError) or "The solve failed:" in str(error)


def unless_failed(evaluate: Callable[[], Result]) -> Result | None:
    """The result, or None if a solve fails or `equinox.error_if` raises."""
    logger = logging.getLogger("jax._src.callback")  # prints whatever a callback raises
    others = lambda record: not (record.exc_info and _is_failure(record.exc_info[1]))
    logger.addFilter(others)
    try:
        return jax.block_until_ready(evaluate())
    except (RuntimeError, ValueError) as error:  # JAX's fast dispatch raises the second
        if not _is_failure(error):
            raise
        return None
    finally:
        logger.removeFilter(others)

"""Tell a prediction that has no answer at these parameters from a fault in the program."""

import logging
import re
from collections.abc import Callable
from typing import TypeVar

import equinox as eqx
import jax

Result = TypeVar("Result")


def _is_failure(error: BaseException | None) -> bool:
    return isinstance(error, eqx.EquinoxRuntimeError) or "The solve failed:" in str(error)


def _outcome(evaluate: Callable[[], Result]) -> Result | Exception:
    logger = logging.getLogger("jax._src.callback")  # prints whatever a callback raises
    others = lambda record: not (record.exc_info and _is_failure(record.exc_info[1]))
    logger.addFilter(others)
    try:
        return jax.block_until_ready(evaluate())
    except (RuntimeError, ValueError) as error:  # JAX's fast dispatch raises the second
        if not _is_failure(error):
            raise
        return error
    finally:
        logger.removeFilter(others)


def unless_failed(evaluate: Callable[[], Result]) -> Result | None:
    """Return the result, or None if a solve fails or `equinox.error_if` raises."""
    outcome = _outcome(evaluate)
    return None if isinstance(outcome, Exception) else outcome


def at_start(evaluate: Callable[[], Result]) -> Result:
    """Return the result, or raise with the cause alone: no stack, residuals or debugging advice."""
    outcome = _outcome(evaluate)
    if not isinstance(outcome, Exception):
        return outcome
    cause = re.split(r"^[\w.]*Error: ", str(outcome), flags=re.MULTILINE)[-1]
    cause = re.split(r"\n\s*\n|The relative residual after", cause)[0].strip()
    raise eqx.EquinoxRuntimeError(
        f"The fit cannot start, since predict fails at the starting parameters. Start elsewhere, "
        f"or remove the cause:\n{cause}"
    )

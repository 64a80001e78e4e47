"""Tell a prediction that has no answer at these parameters from a fault in the program."""

import re
from collections.abc import Callable
from typing import TypeVar

import equinox as eqx

Result = TypeVar("Result")


def unless_failed(evaluate: Callable[[], Result]) -> Result | None:
    """Return the result, or None if `equinox.error_if` raises, as it does for a failed solve."""
    try:
        return evaluate()
    except eqx.EquinoxRuntimeError:
        return None


def at_start(evaluate: Callable[[], Result]) -> Result:
    """Return the result, or raise with the cause alone: no stack, residuals or debugging advice."""
    try:
        return evaluate()
    except eqx.EquinoxRuntimeError as error:
        cause = re.split(r"^[\w.]*Error: ", str(error), flags=re.MULTILINE)[-1]
    cause = re.split(r"\n\s*\n|The relative residual after", cause)[0].strip()
    raise eqx.EquinoxRuntimeError(
        f"The fit cannot start, since predict fails at the starting parameters. Start elsewhere, "
        f"or remove the cause:\n{cause}"
    )

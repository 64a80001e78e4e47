"""Count a fit's steps, keep its best point, and show its progress."""

from typing import Any

import numpy as np


class History:
    """The count of a fit's steps and failures, which drives its progress bar if it has one."""

    def __init__(self, max_steps: int, bar: Any = None):
        self.steps = self.failures = 0
        self.best: tuple[np.ndarray, float] | None = None  # the unknowns' values, and their cost
        self._max_steps, self._bar = max_steps, bar

    @property
    def exhausted(self) -> bool:
        return self.steps >= self._max_steps

    def record(self, best_values: np.ndarray, best_cost: float, failed: bool) -> None:
        self.best = best_values, best_cost
        self.steps += 1
        self.failures += failed
        if self._bar is not None:
            self._bar.set_postfix_str(f"chi2={best_cost:.6g}", refresh=False)
            self._bar.update()

    def advice(self) -> str:
        """Return what the user can try after the fit did not converge."""
        advice = "Try a start nearer the answer, or hold what the data barely determine in `fixed`."
        if self.failures:
            advice += (
                f" In {self.failures} steps predict failed or gave NaN; "
                "`parameter` can declare the range in which it works."
            )
        if self.exhausted:
            return f"{advice} If χ² was still falling, raise `max_steps`."
        return f"{advice} Steps stopped lowering χ²: check that predict is smooth and accurate."

"""Count a fit's steps, and show its progress."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm


class History:
    """The count of a fit's steps and failures, which drives its progress bar."""

    def __init__(self, max_steps: int, bar: "tqdm"):
        self.steps = self.failures = 0
        self._max_steps, self._bar = max_steps, bar

    @property
    def exhausted(self) -> bool:
        return self.steps >= self._max_steps

    def record(self, best_chi_squared: float, failed: bool) -> None:
        self.steps += 1
        self.failures += failed
        self._bar.set_postfix_str(f"chi2={best_chi_squared:.6g}", refresh=False)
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

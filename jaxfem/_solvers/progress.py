"""A progress bar for time steps, which a compiled loop can drive too."""

from typing import Any

_DELAY = 3.0  # seconds before a run counts as long


class Progress:
    """A bar is shown for each pass over the steps. A gradient makes a second, in another order."""

    def __init__(self, steps: int):
        self._steps, self._seen, self._bar = steps, set(), None

    def tick(self, step: Any) -> None:
        from tqdm import tqdm

        if int(step) in self._seen:  # the last pass ended in an error
            self.close()
        if self._bar is None:
            self._bar = tqdm(None, "evolve", self._steps, leave=False, unit=" steps", delay=_DELAY)
        self._seen.add(int(step))
        self._bar.update()
        if len(self._seen) == self._steps:
            self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._seen, self._bar = set(), None

"""A schedule amalgamates an elimination tree's levels, and sorts their fronts into batches.

A level that gets no fronts leaves its pivots to the next one that does. Every batch is padded to
its largest front, and has its own code to compile and launch. The schedule is the one with the
least estimated time on the device, found by dynamic programming.
"""

import dataclasses
import itertools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from .._hardware import hardware
from .dissection import Dissection

MOST_ENTRIES = 2**31 - 2**20  # in the fronts of one level, which are indexed by 32 bits
_MOST_SKIPPED = 7  # levels between two that have fronts
_QUANTILES = 16  # places at which a level's fronts may be divided
_BATCH_SHARE = 0.02  # of the whole time, which one more batch must save at least
_SOLVES = 5  # with one factorisation


class FrontBatch(NamedTuple):
    """The fronts of a batch lie on one level, and are padded to one shape."""

    subtrees: np.ndarray
    pivots: int  # the unknowns that a front eliminates
    rest: int  # those of its Schur complement

    @property
    def front_entries(self) -> int:
        return len(self.subtrees) * (self.pivots + self.rest) ** 2

    @property
    def update_entries(self) -> int:
        return len(self.subtrees) * self.rest**2

    @property
    def factor_entries(self) -> int:
        return self.front_entries - self.update_entries

    def seconds(self) -> float:
        """Estimate the time to factorise the batch and to pass its Schur complements on."""
        device, p, r = hardware(), float(self.pivots), self.rest
        each = 3 * p**3 / device.inverse_flops + 2 * p * r * (2 * p + r) / device.flops
        moving = 48 * self.front_entries / device.bandwidth
        moving += self.update_entries / device.scatter_rate
        return len(self.subtrees) * (each + device.front_time) + moving + p * device.pivot_time


def _cheapest_batches(
    pivots: np.ndarray, rest: np.ndarray, min_saving: float
) -> tuple[float, list[FrontBatch]]:
    """Sort one level's fronts by work, and return the cheapest cut into batches with its cost."""
    order = np.argsort((pivots + 1.0) * (pivots + rest) ** 2, kind="stable")
    order = order[(pivots + rest)[order] > 0]
    # The few largest fronts differ most, so the places are closer together there.
    from_end = np.r_[np.linspace(0, len(order), _QUANTILES), 2 ** np.arange(_QUANTILES)]
    ends = np.unique(np.maximum(len(order) - from_end.astype(int), 0))
    most = [np.maximum.reduceat(each[order], ends[:-1]).tolist() for each in (pivots, rest)]
    solving = _SOLVES * 8 / hardware().bandwidth
    cost = lambda batch: batch.seconds() + solving * batch.factor_entries + min_saving
    best: list[tuple[float, list[FrontBatch]]] = [(0.0, [])]
    for j, end in enumerate(ends[1:], 1):
        last = (FrontBatch(order[ends[i] : end], *(max(m[i:j]) for m in most)) for i in range(j))
        options = zip(best, last, strict=True)
        ways = [(total + cost(batch), [*before, batch]) for (total, before), batch in options]
        best.append(min(ways, key=lambda way: way[0]))
    return best[-1]


@dataclasses.dataclass(frozen=True, eq=False)
class FrontSchedule:
    """The schedule lists the batches of each level that gets fronts, from the leaves up."""

    tree: Dissection
    levels: dict[int, list[FrontBatch]]
    _derived: dict[Any, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, tree: Dissection, min_saving: float) -> "FrontSchedule":
        """Find the fastest schedule in which each batch saves at least `min_saving` seconds."""
        best: dict[int, tuple[float, dict[int, list[FrontBatch]]]] = {-1: (0.0, {})}
        for level, (total, rest) in enumerate(zip(tree.eliminated, tree.shared, strict=True)):
            ways = []
            for below in {-1, *range(max(level - _MOST_SKIPPED, 0), level)}:
                before = 0 if below < 0 else tree.eliminated[below].reshape(len(total), -1).sum(1)
                cost, batches = _cheapest_batches(total - before, rest, min_saving)
                ways.append((best[below][0] + cost, best[below][1] | {level: batches}))
            best[level] = min(ways, key=lambda way: way[0])
        return cls(tree, {level: each for level, each in best[max(best)][1].items() if each})

    @classmethod
    def within(cls, tree: Dissection, memory: float, itemsize: int) -> "FrontSchedule":
        """Find the default schedule, with more batches if it must fit in `memory` bytes."""
        return cls.of(tree, hardware().front_batch_time).shortened(_BATCH_SHARE, memory, itemsize)

    def shortened(self, share: float, memory: float, itemsize: int) -> "FrontSchedule":
        """Keep only batches that save this share of the time, or less if memory demands it."""

        def derive() -> FrontSchedule:
            savings = share * self.seconds() / 4.0 ** np.arange(3)
            least = hardware().front_batch_time
            others = (FrontSchedule.of(self.tree, t) for t in savings if t > least)
            return next((s for s in others if s.fits(memory, itemsize)), self)

        return self.cached((share, memory, itemsize), derive)

    @property
    def batches(self) -> list[FrontBatch]:
        return list(itertools.chain(*self.levels.values()))

    @property
    def factor_entries(self) -> int:
        return sum(batch.factor_entries for batch in self.batches)

    @property
    def level_entries(self) -> int:
        """Count the entries of the fronts on the largest level."""
        return max(sum(each.front_entries for each in level) for level in self.levels.values())

    def fits(self, memory: float, itemsize: int) -> bool:
        """Return whether the factorisation fits in `memory` bytes, and in 32-bit indices."""
        return itemsize * self.peak_entries <= memory and self.level_entries <= MOST_ENTRIES

    @property
    def peak_entries(self) -> int:
        """Estimate the most entries held at once: factors, elements, fronts and updates."""
        count, width = self.tree.unknowns.shape
        return self.factor_entries + 3 * max(self.level_entries, count * width**2)

    def seconds(self) -> float:
        """Estimate the time of one factorisation."""
        return sum(batch.seconds() for batch in self.batches)

    def solve_seconds(self) -> float:
        """Estimate the time of one solve with the factors."""
        return 8 * self.factor_entries / hardware().bandwidth + hardware().cycle_time / 2

    def cached(self, key: Hashable, derive: Callable[[], Any]) -> Any:
        """Return `derive()`, which is computed only once for this schedule and key."""
        if key not in self._derived:
            self._derived[key] = derive()
        return self._derived[key]

"""Limits on a factorisation's time and memory, which are checked before any table is built."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from .._hardware import hardware
from .._mesh.forest import Forest
from .._space.space import Space
from .dissection import Dissection, bisect
from .schedule import FrontBatch, FrontSchedule

_ALWAYS_ALLOWED = 200  # so few unknowns are within any budget
_LARGE_GRAPH = 5000  # vertices from which one cut of a graph is tried before all are made


class Budget(NamedTuple):
    seconds: float
    memory: float  # in bytes
    itemsize: int

    @classmethod
    def of(cls, spaces: Sequence[Space], share: float = 1) -> "Budget":
        """Any time, and a share of the device's memory."""
        itemsize = jnp.result_type(spaces[0].mesh.nodes, jnp.float32).itemsize
        return cls(math.inf, share * hardware().memory, itemsize)

    @staticmethod
    def least_entries(separator: int) -> int:
        """What the root front and its two children hold, given the root's size."""
        return 6 * separator**2

    def excludes(self, separator: int) -> bool:
        too_large = self.itemsize * self.least_entries(separator) > self.memory
        return too_large or FrontBatch(np.zeros(1), separator, 0).seconds() > self.seconds

    def allows(self, schedule: FrontSchedule) -> bool:
        fits = schedule.fits(self.memory, self.itemsize)
        quick = schedule.seconds() <= self.seconds
        return (fits and quick) or schedule.tree.size <= _ALWAYS_ALLOWED

    def try_schedule(
        self, graph: Any, separator: Callable[[np.ndarray], int], tree: Callable[[], Dissection]
    ) -> FrontSchedule | None:
        """Schedule `tree()`, or return None if the first cut of the graph is too costly already.

        `separator` counts the unknowns between two halves of the graph, given each vertex's half.
        The schedule may still exceed the budget, which `allows` tells.
        """
        if graph.shape[0] > _LARGE_GRAPH and self.excludes(separator(bisect(graph, 1))):
            return None
        return FrontSchedule.within(tree(), self.memory, self.itemsize)


UNLIMITED = Budget(math.inf, math.inf, 8)


class Allowance(NamedTuple):
    """What multigrid's last level may cost, by how well the level could be coarsened instead."""

    before_mesh: Budget  # if a coarser mesh would be next
    before_aggregates: Budget

    def on(self, forest: Forest) -> Budget:
        return self.before_mesh if len(forest.levels) > 1 else self.before_aggregates

"""Budgets limit a factorisation's time and memory, and are checked before any table is built."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from .._hardware import hardware
from .._mesh import Forest
from .._space import Space
from .dissection import Dissection, bisect
from .schedule import FrontBatch, FrontSchedule

_ALWAYS_ALLOWED = 200  # unknowns, up to which any budget suffices
_LARGE_GRAPH = 5000  # vertices, above which the first cut is judged before the others are made


class Budget(NamedTuple):
    """A budget is the most time and memory that one factorisation may take."""

    seconds: float
    memory: float  # in bytes
    itemsize: int

    @classmethod
    def of(cls, spaces: Sequence[Space], share: float = 1) -> "Budget":
        """Return a budget of unlimited time, and a share of the device's memory."""
        itemsize = jnp.result_type(spaces[0].mesh.nodes, jnp.float32).itemsize
        return cls(math.inf, share * hardware().memory, itemsize)

    @staticmethod
    def least_entries(separator: int) -> int:
        """Estimate the entries of the root front and its children, from the top separator."""
        return 6 * separator**2

    def excludes(self, separator: int) -> bool:
        """Return whether a top separator of this many unknowns already exceeds the budget."""
        too_large = self.itemsize * self.least_entries(separator) > self.memory
        return too_large or FrontBatch(np.zeros(1), separator, 0).seconds() > self.seconds

    def allows(self, schedule: FrontSchedule) -> bool:
        """Return whether a factorisation by this schedule is within the budget."""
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
    """An allowance holds the budgets for factorising a level, rather than coarsening it further.

    The worse the next level would serve, the more a factorisation may cost.
    """

    before_mesh: Budget  # if a coarser mesh would be next
    before_aggregates: Budget  # if aggregates would be next

    def on(self, forest: Forest) -> Budget:
        """Return the budget for the level whose mesh is this forest."""
        return self.before_mesh if len(forest.levels) > 1 else self.before_aggregates

"""The coarsest assembled level of multigrid is factorised, redundantly on every device."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float, Int

from .._devices import Devices
from .._mesh import Layout
from .budget import Budget
from .dissection import Dissection, parts, ranks
from .frontal import Frontal, FrontalFactors
from .nodal import NodalMatrix


class CoarsestSolver(eqx.Module):
    """This adapter hands an assembled matrix to `Frontal`, which takes only element matrices.

    It partitions the nodes, and makes each part's entries one element matrix. An entry between two
    parts goes to the first of them, so a separator is one node wide.
    """

    frontal: Frontal
    places: Int[Array, "nodes width 3"]  # of each block: its element, row node and column node

    @classmethod
    def within(
        cls, budget: Budget, graph: Any, layout: Layout, columns: np.ndarray, components: int
    ) -> "CoarsestSolver | None":
        """Return the solver for matrices with these `columns`, or None if it exceeds the budget."""
        row, slot = np.nonzero(columns < layout.size)
        ends = np.stack([row, columns[row, slot]])
        places = np.full((*columns.shape, 3), layout.size, np.int32)

        def separator(half: np.ndarray) -> int:
            neighbours_across = half * ((scipy.sparse.csr_array(graph) != 0) @ (1 - half))
            return components * int((neighbours_across > 0).sum())

        def tree() -> Dissection:
            element = parts(graph, 2 * graph.nnz / graph.shape[0])[layout.items][ends].min(0)
            keys, found = np.unique(element * layout.size + ends, return_inverse=True)
            group, node = np.divmod(keys, layout.size)
            rank = ranks(group)
            places[row, slot] = np.c_[element, rank[found].T]
            size = layout.size * components
            unknowns = np.full((group.max() + 1, rank.max() + 1, components), size)
            unknowns[group, rank] = node[:, None] * components + np.arange(components)
            return Dissection.of(
                unknowns.reshape(len(unknowns), -1), size, np.arange(len(unknowns))
            )

        schedule = budget.try_schedule(graph, separator, tree)
        if schedule is None or not budget.allows(schedule):
            return None
        return cls(Frontal.of(schedule), places)  # pyright: ignore

    def factorise(self, matrix: NodalMatrix) -> FrontalFactors:
        whole = lambda tree: matrix.columns.devices.split(tree, None)
        (count, width), components = self.frontal.unknowns.shape, matrix.blocks.shape[2]
        shape = count, width // components, width // components, components, components
        elements = jnp.zeros(shape, matrix.blocks.dtype).at[*jnp.unstack(self.places, axis=2)]
        elements = whole(elements.add(whole(matrix.blocks), mode="drop")).swapaxes(2, 3)
        fields = np.arange(width) % components
        return whole(self.frontal.factorise(elements.reshape(count, width, width), fields))

    def solve(
        self, factors: FrontalFactors, devices: Devices, b: Float[Array, "nodes components"]
    ) -> Array:
        x = self.frontal.solve(factors, devices.split(b, None).ravel())
        return devices.split(devices.split(x, None).reshape(b.shape))

"""Choose a preconditioner, from the work and the memory that each would take on the device."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from .._hardware import hardware
from .._space.space import Space
from .._tracing import is_concrete
from .budget import Allowance, Budget
from .cells import element_ranges, face_graph
from .direct import Direct, cached, direct_schedule, separator
from .dissection import bisect
from .jacobi import Jacobi
from .multigrid import Approximation, Multigrid
from .patches import Grouping, Patches, PatchTables
from .preconditioner import Preconditioner
from .saddle import multipliers
from .smoother import Smoother
from .stretching import Stretching

# Aspect ratios. Jacobi's smoother takes more stages from the first on. It gives way to patches
# where the mean exceeds the second, or that of some neighbourhood exceeds the third.
_DISTORTED, _STRETCHED, _LOCALLY_STRETCHED = 1.8, 3.2, 8.0
_DEFINITE_TOLERANCE = 2  # a definite problem stands this much more stretching than a saddle point
# The cycles that a factorisation of the last level may cost. Aggregates serve distorted cells badly.
_COARSEST_CYCLES, _COARSEST_CYCLES_IF_DISTORTED = 3, 40
_CYCLES_A_PREPARATION = {False: 6, True: 20}  # that a solve takes, by whether it has multipliers
_ALWAYS_DIRECT = 2000  # unknowns


def _itemsize(spaces: tuple[Space, ...]) -> int:
    return jnp.result_type(spaces[0].mesh.nodes, jnp.float32).itemsize


def _memory(spaces: tuple[Space, ...], share: float = 1) -> Budget:
    return Budget(math.inf, share * hardware().memory, _itemsize(spaces))


def _direct(spaces: tuple[Space, ...]) -> Direct:
    if schedule := direct_schedule(spaces, _memory(spaces)):
        return Direct(spaces, schedule)
    # The whole schedule of a mesh that is far too large would take minutes to find.
    graph, itemsize = face_graph(spaces[0].mesh._topology.forest), _itemsize(spaces)
    least = Budget.least_entries(separator(spaces, bisect(graph, 1)))
    if least * itemsize <= hardware().memory:
        least = direct_schedule(spaces, _memory(spaces, math.inf)).peak_entries  # pyright: ignore
    raise ValueError(
        f"The direct solver would need at least {least * itemsize / 1e9:.3g} GB for these "
        f"{sum(space.size for space in spaces):,} unknowns, and may take "
        f"{hardware().memory / 1e9:.3g} GB on this device. Use preconditioner='multigrid' or "
        "'auto', or a coarser mesh."
    )


def _groupings(spaces: tuple[Space, ...], shape: Stretching | None) -> Iterator[np.ndarray | None]:
    """Ways to form patches, from the most robust to the smallest. None stands for single cells."""
    if shape is not None and not spaces[0]._devices:
        for whole_layers in (True, False) if any(multipliers(spaces)) else (False,):
            patch = shape.patches(whole_layers)
            if patch.max() + 1 < len(patch):
                yield patch
    yield None


def _patches(spaces: tuple[Space, ...], shape: Stretching | None) -> Grouping | None:
    """The most robust patches that fit in memory."""
    budget, width = _memory(spaces, 0.8), element_ranges(spaces)[-1].stop
    if 4 * budget.itemsize * spaces[0].mesh._topology.cells.width * width**2 > budget.memory:
        return None
    for patch in _groupings(spaces, shape):
        if patch is None:
            return cached(
                spaces, ("cells", budget), lambda: Grouping.of_cells(spaces, budget.itemsize)
            )
        derive = lambda patch=patch: Grouping.of(spaces, patch, budget.itemsize)
        grouping = cached(spaces, ("patches", budget, patch.tobytes()), derive)
        if budget.allows(grouping.schedule):
            return grouping
    return None


class _Plan(NamedTuple):
    """A multigrid, before its tables are built."""

    smoother: Callable[[], Smoother]
    has_patches: bool
    allowance: Allowance
    cycle: float  # seconds
    preparation: float
    memory: float  # bytes


def _plan(name: str, spaces: tuple[Space, ...], symmetric: bool) -> _Plan:
    mesh, device, is_saddle = spaces[0].mesh, hardware(), any(multipliers(spaces))
    shape = Stretching.of(mesh) if is_concrete(mesh) else None
    if shape is None:  # a traced mesh may have any shape
        distorted, stretched = True, is_saddle
    else:
        aspects = shape.smoothed() / (1 if is_saddle else _DEFINITE_TOLERANCE)
        stretched = aspects.mean() > _STRETCHED or aspects.max() > _LOCALLY_STRETCHED
        distorted = bool(shape.aspects.max() > _DISTORTED)
    wanted = name == "vanka" or (stretched and name != "jacobi")
    grouping = _patches(spaces, shape) if wanted else None

    size, itemsize = sum(space.size for space in spaces), _itemsize(spaces)
    smoother = jacobi = Jacobi(spaces, symmetric, distorted)
    sweeps = len(jacobi.polynomial.stages) * jacobi.polynomial.repeats
    cycle = (device.cycle_time + size / device.cycle_rate) * sweeps / 4
    preparation, memory = 4 * cycle, 150 * itemsize * size / spaces[0]._devices.count
    if grouping is not None:
        tables = lambda schedule: PatchTables.of(spaces, grouping)
        smoother = lambda: Patches(
            spaces, cached(spaces, grouping.schedule, lambda: tables(0)), grouping.schedule
        )
        cycle += 6 * grouping.schedule.solve_seconds(device)
        preparation += grouping.schedule.seconds(device)
        memory += itemsize * grouping.schedule.factor_entries
    # Rounded, so that meshes of one topology share their tables.
    budget = lambda cycles: _memory(spaces, 0.3)._replace(seconds=float(f"{cycles * cycle:.1g}"))
    exact = distorted and (is_saddle or stretched)
    last = _COARSEST_CYCLES_IF_DISTORTED if exact else _COARSEST_CYCLES
    allowance = Allowance(budget(last if stretched else _COARSEST_CYCLES), budget(last))
    build = smoother if grouping is not None else lambda: jacobi
    return _Plan(build, grouping is not None, allowance, cycle, preparation, memory)


def choose_preconditioner(
    name: str,
    spaces: tuple[Space, ...],
    symmetric: bool = False,
    approximation: Approximation | None = None,
) -> Preconditioner:
    """Build "direct", "multigrid", that with the smoother "jacobi" or "vanka", or "auto".

    Jacobi's smoother uses the `approximation`, and gains from knowing that this is `symmetric`.
    """
    continuous = not all(space.discontinuous for space in spaces)
    small = spaces[0].mesh.dim == 1 or sum(space.size for space in spaces) <= _ALWAYS_DIRECT
    if name == "direct" or (name == "auto" and (small or not continuous)):
        return _direct(spaces)
    if not continuous:
        raise ValueError("Multigrid needs a continuous space. Pass preconditioner='direct'.")
    plan, device, fallback = _plan(name, spaces, symmetric), hardware(), None
    schedule = direct_schedule(spaces, _memory(spaces)) if name == "auto" else None
    if schedule is not None:
        cycles = _CYCLES_A_PREPARATION[any(multipliers(spaces))]
        if schedule.seconds(device) + 5 * schedule.solve_seconds(device) <= 1.3 * (
            plan.preparation + cycles * plan.cycle
        ):
            return Direct(spaces, schedule)
        if _itemsize(spaces) * schedule.peak_entries + plan.memory <= device.memory:
            fallback = Direct(spaces, schedule)
    approximation = None if plan.has_patches else approximation
    return Multigrid(spaces, plan.smoother(), plan.allowance, approximation, fallback)

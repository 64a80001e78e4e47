"""What the device in use can hold, and roughly how fast it is."""

import functools
from typing import NamedTuple

import jax
import psutil


class Hardware(NamedTuple):
    """The rates are those that the solvers reach, not a data sheet's peaks."""

    memory: float  # bytes that one solve may take
    batch_memory: float  # bytes that the members of a batch may take together
    flops: float  # a second, in large matrix products
    bandwidth: float  # bytes a second
    scatter_rate: float  # entries a second
    pivot_time: float  # seconds for each column of a dense inverse, however small
    stage_time: float  # seconds that one more batch of fronts must save, to be worth compiling
    cycle_time: float  # seconds for a multigrid cycle, however small
    cycle_rate: float  # unknowns a second in a multigrid cycle on a flow


def _processor() -> Hardware:
    memory = 0.7 * psutil.virtual_memory().total
    # Members gain from each other only while they all fit in the cache.
    return Hardware(memory, 2**24, 5e10, 1.5e10, 3e8, 1e-7, 1e-2, 1e-3, 5e5)


def _accelerator(memory: float) -> Hardware:
    return Hardware(0.9 * memory, 0.4 * memory, 3e13, 2.5e12, 6e10, 4e-6, 5e-4, 1e-3, 3e8)


@functools.cache
def hardware() -> Hardware:
    """The figures for JAX's default device: those of two CPU cores, or of a data centre's GPU."""
    statistics = jax.local_devices()[0].memory_stats()
    return _accelerator(statistics["bytes_limit"]) if statistics else _processor()

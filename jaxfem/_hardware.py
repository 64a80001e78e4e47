"""The solvers' cost models take the device's memory and rough speed from here."""

import functools
from typing import NamedTuple

import jax
import psutil

_UNREPORTED_MEMORY = 16e9  # as with XLA_PYTHON_CLIENT_ALLOCATOR=platform


class Hardware(NamedTuple):
    """These are a device's limits, and the rates that the solvers reach on it in practice."""

    memory: float  # bytes that one solve may take
    batch_memory: float  # bytes that the members of a batch may take together
    flops: float  # a second, in large matrix products
    inverse_flops: float  # a second, in dense inverses
    bandwidth: float  # bytes a second
    scatter_rate: float  # entries a second
    front_time: float  # seconds for each front of a factorisation, however small
    pivot_time: float  # seconds for each column of a batch of dense inverses, however small
    front_batch_time: float  # seconds that another batch of fronts must save to be worth compiling
    costly_solves: float  # a factorisation that takes longer than so many solves is reused
    coarsest_time: float  # seconds of factorising that cost more than the small levels they save
    cycle_time: float  # seconds for a multigrid cycle, however small
    cycle_rate: float  # unknowns a second in a multigrid cycle on a flow


def _two_cores(memory: float) -> Hardware:
    """Return the figures for any CPU, which are those of two cores."""
    return Hardware(
        memory=0.7 * memory,
        batch_memory=2**24,  # members gain from each other only while they all fit in the cache
        flops=6e10,
        inverse_flops=1e10,
        bandwidth=1e10,
        scatter_rate=2e8,
        front_time=1e-5,
        pivot_time=0,
        front_batch_time=2e-2,
        costly_solves=15,
        coarsest_time=1,
        cycle_time=1e-3,
        cycle_rate=2e6,
    )


def _h100(memory: float) -> Hardware:
    """Return the figures for any accelerator, which are those of an NVIDIA H100."""
    return Hardware(
        memory=0.9 * memory,
        batch_memory=0.4 * memory,
        flops=3e13,
        inverse_flops=2e12,
        bandwidth=2.5e12,
        scatter_rate=6e10,
        front_time=0,
        pivot_time=4e-6,
        front_batch_time=5e-4,
        costly_solves=50,
        coarsest_time=5e-3,
        cycle_time=1e-3,
        cycle_rate=3e8,
    )


@functools.cache
def hardware() -> Hardware:
    """Return the memory of JAX's default device, with the rates of a typical one of its kind."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        return _two_cores(psutil.virtual_memory().total)
    return _h100((device.memory_stats() or {}).get("bytes_limit", _UNREPORTED_MEMORY))

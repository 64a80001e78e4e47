"""What every benchmark needs: a median time, and the device's copy bandwidth."""

import resource
import time

import jax
import jax.numpy as jnp
import numpy as np


def seconds(run, wait=jax.block_until_ready, repeats=20, samples=5):
    """The median time of `run()`, warm. Calls are queued in bursts, which hides their launch."""
    wait(run())
    times = []
    for _ in range(samples):
        start = time.perf_counter()
        for _ in range(repeats):
            result = run()
        wait(result)
        times.append((time.perf_counter() - start) / repeats)
    return float(np.median(times))


def cupy_seconds(run, repeats=20):
    import cupy

    return seconds(run, lambda _: cupy.cuda.Device().synchronize(), repeats)


def copy_bandwidth():
    """Bytes read plus bytes written a second, in a copy of 2 GiB."""
    data = jax.random.uniform(jax.random.key(0), (2**29,), jnp.float32)
    copy = jax.jit(jnp.negative)
    return 2 * data.nbytes / seconds(lambda: copy(data))


def timed(run):
    """The result of one run, and its seconds."""
    start = time.perf_counter()
    return jax.block_until_ready(run()), time.perf_counter() - start


def peak_memory():
    """In GB: on an accelerator its own, otherwise the process's."""
    on_host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", on_host) / 1e9


def fastest_in_turn(*runs, rounds=10):
    """The least warm time of each. They alternate, so that a busy machine slows all alike."""
    times = [[timed(run)[1] for run in runs] for _ in range(1 + rounds)]
    return np.min(times[1:], 0)


def require_agreement(actual, expected, tolerance):
    error = float(abs(actual - expected).max() / abs(expected).max())
    if not error < tolerance:
        raise SystemExit(f"The results differ by {error:.1e}.")


def print_header(*titles):
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}\n")
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*entries):
    print("| " + " | ".join(map(str, entries)) + " |", flush=True)

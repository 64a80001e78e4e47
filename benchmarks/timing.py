"""What every benchmark needs: a median time, and the device's copy bandwidth."""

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


def cupy_seconds(run):
    import cupy

    return seconds(run, lambda _: cupy.cuda.Device().synchronize())


def copy_bandwidth():
    """Bytes read plus bytes written a second, in a copy of 2 GiB."""
    data = jax.random.uniform(jax.random.key(0), (2**29,), jnp.float32)
    copy = jax.jit(jnp.negative)
    return 2 * data.nbytes / seconds(lambda: copy(data))

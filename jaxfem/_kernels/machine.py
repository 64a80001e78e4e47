"""The GPU in use: what it offers, and how to launch a kernel on it."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.extend
from jaxtyping import Array

from .thread_block import Body, Output


def launch(
    body: Body,
    inputs: Sequence[Array],
    outputs: Sequence[Output],
    blocks: int,
    shared: int,
    registers: int | None = None,
) -> list[Array]:
    """Run `body(block, inputs, outputs)` on a GPU, with `shared` floats of shared memory a block.

    `registers`, a multiple of 8, limits the registers of each thread.
    """
    from . import lanes  # importing Mosaic is slow, and fails before JAX 0.11

    return lanes.launch(body, inputs, outputs, blocks, shared, registers)


class Card(NamedTuple):
    """The properties of a GPU that decide which kernels it can run."""

    capability: tuple[int, ...]  # CUDA compute capability
    shared_bytes: int  # the most shared memory that a thread block can have


_H100 = Card((9, 0), 227 * 1024)


def card() -> Card:
    """Describe the GPU in use, or else an H100, for which Mosaic lowers when there is none."""
    devices = jax.extend.backend.get_default_device(), *jax.local_devices()
    for device in devices:
        if "." in (capability := getattr(device, "compute_capability", "")):  # AMD's have no dot
            numbers = tuple(map(int, capability.split(".")))
            return Card(
                numbers, getattr(device, "shared_memory_per_block_optin", _H100.shared_bytes)
            )
    return _H100


def gpu_obstacle() -> str | None:
    """Return why no GPU kernel can run with this installation and card, or None if they can."""
    if jax.__version_info__ < (0, 11):
        return f"the GPU kernels need JAX 0.11 or later, and this is JAX {jax.__version__}"
    if (capability := card().capability) < (8, 0):  # Mosaic begins with Ampere
        found = ".".join(map(str, capability))
        return f"the GPU kernels need compute capability 8.0 or later, and this card has {found}"
    return None

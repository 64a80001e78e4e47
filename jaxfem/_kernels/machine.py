"""What the body of a GPU kernel may use. `lanes` provides it on a GPU, and tests emulate it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.extend
import numpy as np
from jaxtyping import Array

LANES = 128
CACHE_LINE = 128  # bytes, and as many as the banks of shared memory serve at once

# One number in every lane. Floats have + - * /. Integers are int32 and have + - * and <, and
# // and % unless negative. Conditions have &. Python numbers mix with all of them.
Lane = Any


class Memory(Protocol):
    """A flat array, addressed by `index + offset`; only the index may differ between lanes."""

    def load(self, index: Lane, offset: int = 0) -> Lane:
        """Read. Of global memory, only inputs may be read."""
        ...

    def store(self, index: Lane, offset: int, value: Lane) -> None: ...

    def add(self, index: Lane, offset: int, value: Lane) -> None:
        """Add atomically, to an output that is `summed`."""
        ...

    def prefetch(self, index: Lane, offset: int = 0) -> None:
        """Start to bring an entry of an input into the cache."""
        ...


class Block(Protocol):
    """`LANES` lanes that run together and share some memory."""

    lane: Lane
    index: Lane
    shared: Any  # a Memory

    def barrier(self) -> None:
        """Wait for all lanes. Never inside `when`."""
        ...

    def when(self, condition: Lane, run: Callable[[], Any]) -> Any:
        """Run in the lanes where `condition` holds. A pytree that it returns is 0 in the others."""
        ...

    def apply(self, name: str, *arguments: Lane) -> Lane:
        """One of `program.OPERATIONS`, on floats."""
        ...


class Output(NamedTuple):
    size: int
    dtype: np.dtype
    summed: bool = False  # starts at zero; otherwise the kernel must store every entry


Body = Callable[[Block, Sequence[Memory], Sequence[Memory]], None]


def launch(
    body: Body,
    inputs: Sequence[Array],
    outputs: Sequence[Output],
    blocks: int,
    shared: int,
    registers: int | None = None,
) -> list[Array]:
    """Run `body(block, inputs, outputs)` on a GPU, with `shared` floats for each block.

    `registers`, a multiple of 8, bounds those of a lane.
    """
    from . import lanes  # importing Mosaic is slow, and fails before JAX 0.11

    return lanes.launch(body, inputs, outputs, blocks, shared, registers)


class Card(NamedTuple):
    capability: tuple[int, ...]
    shared_bytes: int  # the most that a block can have


_H100 = Card((9, 0), 227 * 1024)


def card() -> Card:
    """The GPU in use. Without one, Mosaic lowers a program for an H100."""
    devices = jax.extend.backend.get_default_device(), *jax.local_devices()
    for device in devices:
        if "." in (capability := getattr(device, "compute_capability", "")):  # AMD's have no dot
            numbers = tuple(map(int, capability.split(".")))
            return Card(
                numbers, getattr(device, "shared_memory_per_block_optin", _H100.shared_bytes)
            )
    return _H100


def gpu_obstacle() -> str | None:
    """Why no GPU kernel can run with this installation and card, if so."""
    if jax.__version_info__ < (0, 11):
        return f"the GPU kernels need JAX 0.11 or later, and this is JAX {jax.__version__}"
    if (capability := card().capability) < (8, 0):  # Mosaic begins with Ampere
        found = ".".join(map(str, capability))
        return f"the GPU kernels need compute capability 8.0 or later, and this card has {found}"
    return None

"""What the body of a GPU kernel may use. `lanes` provides it on a GPU, and tests emulate it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

LANES = 128
CACHE_LINE = 128  # bytes, and as many as the banks of shared memory serve at once

# One number in every lane. Floats have + - * /. Integers are int32 and have + - * and <, and
# // and % unless negative. Conditions have &. Python numbers mix with all of them.
Lane = Any


class GpuArray(Protocol):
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


class ThreadBlock(Protocol):
    """`LANES` lanes that run together and share some memory."""

    lane: Lane
    index: Lane
    shared: Any  # a GpuArray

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


Body = Callable[[ThreadBlock, Sequence[GpuArray], Sequence[GpuArray]], None]

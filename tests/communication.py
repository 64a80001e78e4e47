"""What a compiled program sends between devices."""

import math
import re

_KINDS = "all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter"


def collectives(compiled):
    """For each kind that occurs, the bytes that each such instruction leaves on a device."""
    found = {}
    for result, kind in re.findall(rf"= (\(.*?\)|\S+) ({_KINDS})(?:-start)?\(", compiled.as_text()):
        sizes = [
            int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", shape)))
            for bits, shape in re.findall(r"(\d*)\[([\d,]*)\]", result)
        ]
        found.setdefault(kind, []).append(sum(sizes))
    return found


def bytes_moved(compiled):
    return {kind: sum(sizes) for kind, sizes in collectives(compiled).items()}


def memory_per_device(compiled):
    sizes = compiled.memory_analysis()
    return sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + sizes.output_size_in_bytes

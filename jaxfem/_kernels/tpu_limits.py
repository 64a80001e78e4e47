"""The hardware limits that every TPU kernel must respect."""

SUBLANES, LANES = 8, 128  # blocks are cut in multiples of these, or not at all
MEMORY_BYTES = 12 * 2**20  # of the 16 MiB that a kernel gets by default on all generations

"""Fused kernels that know no physics: one contract, and an implementation for each device."""

"""Fused kernels that know no physics, each with an XLA, a GPU and a TPU back end.

`cell` applies finite element operators, and `stencil` sums over the neighbours on a grid. `unroll`
turns their point functions into a scalar `program`, and `dispatch` picks the back end. GPU kernels
are written against `thread_block`, which `lanes` implements and `machine` launches.
"""

"""Keeps Gloo on loopback. It would listen at the machine's name, and JAX has no option for that."""

import functools

from jax._src.lib import _jax

_jax.make_gloo_tcp_collectives = functools.partial(
    _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
)

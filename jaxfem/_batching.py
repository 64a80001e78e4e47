"""Under `vmap`, iterative solves run as many members of the batch together as memory allows."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jaxtyping import Array, PyTree

from ._hardware import hardware
from ._loops import in_pieces
from ._tracing import Hoisted


def size_in_bytes(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


@custom_vmap
def in_any_member(condition: Array) -> Array:
    """Return whether a condition holds for any member of the batch, so that all take one branch."""
    return condition


@in_any_member.def_vmap
def _(size: int, batched: Any, conditions: Array) -> tuple[Array, bool]:
    return in_any_member(conditions.any()), False


class Workspace(NamedTuple):
    """A workspace counts the bytes that a call takes for each member of a batch."""

    always: float = math.inf
    unless_shared: float = 0  # in addition, if members differ in the function's closure too


def _in_batches(function: Callable[..., Any], workspace: Workspace) -> Callable[..., Any]:
    """Give `function(closure, arguments)` a `vmap` rule that runs it in pieces which fit."""
    call = custom_vmap(function)

    @call.def_vmap
    def _(size: int, batched: Any, *operands: PyTree) -> Any:
        differ = any(jax.tree.leaves(batched[0]))
        each = workspace.always + differ * workspace.unless_shared
        together = int(min(max(hardware().batch_memory / each, 1), size))

        def whole_batch(*operands: PyTree) -> Any:
            pick = lambda i: jax.tree.map(lambda b, x: x[i] if b else x, batched, list(operands))
            if together == 1:
                return jax.lax.map(lambda i: function(*pick(i)), jnp.arange(size))
            mapped = jax.vmap(function, tuple(jax.tree.map(lambda b: 0 if b else None, batched)))
            if together == size:
                return mapped(*operands)
            return in_pieces(lambda indices: mapped(*pick(indices)), size, together)

        total = Workspace(workspace.always * together, workspace.unless_shared * together**differ)
        results = _in_batches(whole_batch, total)(*operands)
        return results, jax.tree.map(lambda _: True, results)

    return call


def run_opaque(
    function: Callable[..., Any], *arguments: PyTree, workspace: Workspace | None = None
) -> Any:
    """Call `function` hidden from derivatives, and from XLA's slow folding of constants.

    Without a `workspace` the members of a batch run one at a time, so that branches stay branches
    and host callbacks never see a batch.
    """
    hide = lambda leaf: jax.lax.optimization_barrier(leaf) if jnp.ndim(leaf) else leaf
    operands = jax.tree.map(hide, jax.lax.stop_gradient((Hoisted(function, *arguments), arguments)))
    call = _in_batches(lambda hoisted, values: hoisted(*values), workspace or Workspace())
    return call(*operands)


def can_keep(tree: PyTree, copies: int) -> bool:
    """Return whether so many copies may stay in memory until a derivative needs them."""
    return copies * size_in_bytes(tree) <= hardware().memory / 4


def unless_too_many(tree: PyTree, copies: int) -> PyTree:
    """Return `tree`, or zeros in a batch that has no room for `copies` of it for each member."""
    call = custom_vmap(lambda tree: tree)

    @call.def_vmap
    def _(size: int, batched: Any, members: PyTree) -> Any:
        if can_keep(shapes, copies * size):
            return unless_too_many(members, copies), batched[0]
        return jax.tree.map(jnp.zeros_like, shapes), jax.tree.map(lambda _: False, shapes)

    shapes = jax.eval_shape(lambda: tree)
    return call(tree)

"""Check that sources sum to zero, as they must where a constant or a rigid motion is free."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from .._basis import Rule, dot, lobatto
from .._operators import PerPoint, Sampled, Term, WeakForm, is_varying
from .._space import faceting
from .accuracy import Tolerance
from .system import System

MOST_SLACK = 1e-2  # of the sources' magnitude, however coarse the mesh
SAMPLED_SLACK = 1e-3  # for data that are known only at some points


def is_unbalanced(system: System, x: Array) -> Array:
    """Return whether the data miss their compatibility condition by more than the mesh explains."""
    if (free := system.constraints.null_space) is None:
        return jnp.bool(False)
    both = lax.map(system.full_residual, jnp.stack([x, jnp.zeros_like(x)]))
    left, at_rest = abs(dot(both, free.modes.T))
    gross = dot(abs(free.modes), abs(both[1]))
    # With convection the sum that is left has errors of its own.
    excess = jnp.maximum(left - MOST_SLACK * gross, jnp.minimum(left, at_rest) - free.slack * gross)
    noise = Tolerance.default(x.dtype).rtol * abs(both).sum()
    return (free.active & (excess > noise)).any()


def _interlaced(count: int, dtype: Any) -> Rule:
    """Return a rule that errs the other way than Gauss's with `count` points, to bound its error.

    It reaches almost to a cell's ends, so it sees a jump near them, but not one between cells.
    """
    points, weights = lobatto(count + 1)
    inside = 1 - float(jnp.finfo(dtype).eps) ** 0.45
    return Rule(tuple(inside * x for x in points), weights)


def explained_share(system: System, has_profiles: bool) -> Array:
    """Return for each mode the share of the sources that the discretisation may leave over.

    `has_profiles` says that functions are interpolated as boundary values.
    """
    form, free = system.form, system.constraints.null_space
    assert free is not None
    mesh, degree = form.spaces[0].mesh, max(space.degree for space in form.spaces)
    leaves = jax.tree.leaves([term.integrand.unwrap() for term in form.terms], is_leaf=is_varying)
    share = jnp.zeros_like(free.slack)
    if has_profiles or system.rhs is not None or any(map(is_varying, leaves)):
        across = mesh.num_cells ** (1 / mesh.dim)
        share += max(SAMPLED_SLACK, (2 / across) ** (2 * max(degree, 1)) / 4)
    if continuous := [space for space in form.spaces if not space.discontinuous]:
        share += faceting(continuous[0], mesh._topology.outer_faces).astype(share.dtype)
    if any(isinstance(leaf, PerPoint) for leaf in leaves):
        return share
    rule = _interlaced(len(form.terms[0].geometry.rule.points), share.dtype)
    geometries = [mesh._kernel_geometry(rule)]
    # A face function's sizes are given at its own points.
    is_fixed = lambda term: any(
        isinstance(x, Sampled) for x in jax.tree.leaves(term.integrand.unwrap(), is_varying)
    )
    retabulated = lambda term: (
        term.geometry if is_fixed(term) else mesh._tabulate(rule, term.geometry.faces)
    )
    geometries += map(retabulated, form.terms[1:])
    terms = map(Term, geometries, (term.integrand.unwrap() for term in form.terms))
    other = system.replace(form=WeakForm(form.spaces, tuple(terms), "xla"))
    own, check = (
        each.full_residual(jnp.zeros_like(system.constraints.lift)) for each in (system, other)
    )
    error, gross = (dot(abs(free.modes), abs(each)) for each in (check - own, own))
    return share + jnp.nan_to_num(2 * error / gross, nan=MOST_SLACK)

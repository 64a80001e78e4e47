"""What a user's equations and Dirichlet conditions leave free: constants, and rigid motions."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jax import lax
from jaxtyping import Array

from .._operators.constraints import Means
from .._space.space import Space
from .._tracing import Function
from .balance import explained_share
from .dirichlet import Dirichlet, free_components, is_clamped
from .means import undetermined, zero_means
from .rigid import feels_only_strain, rigid_means
from .system import System


def _may_turn(space: Space, conditions: Sequence[Dirichlet]) -> bool:
    is_vector = space.components == space.mesh.dim > 1 and not space.discontinuous
    return is_vector and not is_clamped(space, conditions)


def free_means(system: System, conditions: list[list[Dirichlet]], start: Array) -> Means | None:
    """`system` has no means yet. Its Jacobian is probed around the flat fields `start`."""
    form, constraints = system.form, system.constraints
    pairs = list(enumerate(zip(form.spaces, conditions, strict=True)))
    free = [(i, c) for i, (space, each) in pairs for c in free_components(space, each)]
    means = None
    if free:
        means = zero_means(form, free, start.dtype)
        active = undetermined(*lax.stop_gradient((form, constraints, means, start)))
        means = means._replace(active=active)
    bodies = [i for i, (space, each) in pairs if _may_turn(space, each)]
    for body in bodies:
        is_rigid = feels_only_strain(lax.stop_gradient(form), body, lax.stop_gradient(start))
        rigid = rigid_means(form, body, constraints, np.zeros(0, int))
        if means is not None:  # the body's constants are among its rigid motions
            owners = np.array([i for i, _ in free] + [-1] * (len(means.active) - len(free)))
            means = means._replace(active=means.active & ~(is_rigid & (owners == body)))
        rigid = rigid._replace(active=rigid.active & is_rigid)
        means = rigid if means is None else means.joined(rigid)
    if means is None:
        return None
    means = means.separated() if bodies else means
    has_profiles = any(isinstance(each.value, Function) for part in conditions for each in part)
    posed = dataclasses.replace(system, constraints=constraints.with_means(means))
    return means._replace(slack=explained_share(lax.stop_gradient(posed), has_profiles))

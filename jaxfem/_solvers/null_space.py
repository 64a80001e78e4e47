"""Find what equations and their Dirichlet conditions leave free: constants, and rigid motions."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax
from jaxtyping import Array

from .._operators import (
    Conditions,
    Constraints,
    Dirichlet,
    NullSpace,
    WeakForm,
    free_components,
    is_clamped,
)
from .._space import Space
from .constants import constant_modes, undetermined
from .rigid import feels_only_strain, rigid_modes


def _oblique_faces(space: Space, conditions: Sequence[Dirichlet]) -> np.ndarray:
    """Return the faces whose conditions follow their normals."""
    names = [each.name for each in conditions if each.part in ("normal", "tangential")]
    return space.mesh._topology.faces_of(names)


def _may_turn(space: Space, conditions: Sequence[Dirichlet]) -> bool:
    is_vector = space.components == space.mesh.dim > 1 and not space.discontinuous
    return is_vector and not is_clamped(space, conditions)


def find_null_space(
    form: WeakForm,
    constraints: Constraints,
    conditions: Conditions,
    start: Array,
    masses: Sequence[Any],
) -> NullSpace | None:
    """Test each constant and rigid motion that no condition or mass fixes, around flat fields."""
    pairs = list(enumerate(zip(form.spaces, conditions, strict=True)))
    walls = [_oblique_faces(space, own) for _, (space, own) in pairs]
    pairs = [pair for pair, mass in zip(pairs, masses, strict=True) if mass is None]
    parts, owners = [], []
    for i, (space, own) in pairs:
        if components := free_components(space, own):
            if len(walls[i]):  # the free shifts need not lie along the axes
                parts.append(rigid_modes(form, i, constraints, walls[i], space.mesh.dim))
            else:
                parts.append(constant_modes(form, i, components, start.dtype))
            owners += [i] * len(parts[-1].active)
    probed, state = lax.stop_gradient((form, start))
    if parts:
        found = functools.reduce(NullSpace.joined, parts)
        annulled = undetermined(probed, *lax.stop_gradient((constraints, found.modes)), state)
        parts = [found._replace(active=found.active & annulled)]
    bodies = [i for i, (space, own) in pairs if _may_turn(space, own)]
    for i in bodies:
        is_rigid, rigid = (
            feels_only_strain(probed, i, state),
            rigid_modes(form, i, constraints, walls[i]),
        )
        if owners:  # the body's constants are among its rigid motions
            active = parts[0].active & ~(is_rigid & (np.array(owners) == i))
            parts[0] = parts[0]._replace(active=active)
        parts.append(rigid._replace(active=rigid.active & is_rigid))
    if not parts:
        return None
    found = functools.reduce(NullSpace.joined, parts)
    return found.separated() if bodies else found

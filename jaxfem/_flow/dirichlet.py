"""What a flow's conditions prescribe of the velocity, as Dirichlet conditions."""

import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._operators import Dirichlet, Prescribed, crossing, prescribe
from .._solvers import solve_profile, with_cutoff
from .._space import Section, Space
from .conditions import Condition, FlowRate, NoSlip, Pressure, Slip, Velocity, of_kind
from .traced_law import TracedLaw


def dirichlet_conditions(space: Space, conditions: Mapping[str, Condition]) -> list[Dirichlet]:
    """Translate all conditions but flow rates. Walls come after velocities, and so win."""
    ordered = {name: conditions[name] for name in space.mesh._topology.ordered(conditions)}
    return [
        *(Dirichlet(name, each.value) for name, each in of_kind(ordered, Velocity).items()),
        *(Dirichlet(name, 0) for name in of_kind(ordered, NoSlip)),
        *(Dirichlet(name, 0, "normal") for name in of_kind(ordered, Slip)),
        *(Dirichlet(name, 0, "tangential") for name in of_kind(ordered, Pressure)),
    ]


def _developed_inflow(
    space: Space, name: str, q: Array, law: TracedLaw, free: Array, values: Array
) -> Array:
    """Return the velocities of fully developed flow, which a straight duct carries on unchanged.

    Nodes that other conditions hold keep their values, and those on a Slip follow it.
    """
    section, q = Section.of(space, name), q.astype(values.dtype)
    inward_part = lambda vectors: (vectors * section.inward[None]).sum(1)
    directions, loose = jax.vmap(crossing, (0, None))(free, section.inward)
    given, area = jnp.where(loose, 0, inward_part(values)), section.areas.sum()
    width = jnp.sqrt(area) if space.mesh.dim == 3 or space.mesh.is_revolved else area
    rate = 3 * (abs(q) / area + abs(given).max()) / width
    law = with_cutoff(law, law.share * jnp.where(rate > 0, rate, 1))
    lengths = solve_profile(section, law, q, given, loose)
    lengths /= jnp.where(loose, inward_part(directions), 1)
    return jnp.where(loose[:, None], lengths[:, None] * directions, values)


def prescribed_velocity(
    space: Space, conditions: Mapping[str, Condition], law: TracedLaw
) -> Prescribed:
    """Impose the conditions. At a shared node NoSlip wins, then Velocity, FlowRate and Slip."""
    inflows = {
        name: functools.partial(_developed_inflow, space, name, each._rate(name), law)
        for name, each in of_kind(conditions, FlowRate).items()
    }
    return prescribe(
        space, dirichlet_conditions(space, conditions), space.mesh.nodes.dtype, inflows
    )

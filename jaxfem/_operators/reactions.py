"""What holds a Dirichlet boundary: a force or an inflow, which the residual gives at its nodes.

The residual converges much faster than the flux does. But at a node on a boundary's rim it holds
the neighbours' shares too, which only the flux can tell apart.
"""

import functools
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._mesh import on_faces
from .._space import Space
from .coefficients import FieldValue
from .dirichlet import Conditions, Dirichlet
from .weak_form import Fields, Integrand, Term, Values, WeakForm


def _held(conditions: Sequence[Dirichlet], like: Array, normal: Array) -> Array:
    """Return the projector onto the components that the conditions of one boundary fix."""
    nothing = jnp.zeros((like.size, like.size), like.dtype)
    return sum((each.projector(like.size, normal) for each in conditions), nothing)


def _as_sources(sources: Sequence[Array], fields: Values) -> Values:
    pairs = zip(sources, fields, strict=True)
    return tuple(FieldValue(s.reshape(u.shape), jnp.zeros_like(grad)) for s, (u, grad) in pairs)


class _NormalFlux(eqx.Module):
    """On a face, flux·n of a cell's integrand; with `conditions`, only the part that they fix."""

    integrand: Integrand
    conditions: Conditions | None
    is_revolved: bool = eqx.field(static=True)

    def __call__(self, fields: Values, x: Array, normal: Array) -> Values:
        if self.is_revolved:  # the axis has no weight, but u/r must stay finite on it
            x = x.at[1].max(jnp.finfo(x.dtype).tiny ** 0.25)
        fluxes = [flux.reshape(-1, len(x)) for _, flux in self.integrand(fields, x, normal)]
        sources = [(flux * normal[None]).sum(1) for flux in fluxes]
        if self.conditions is not None:
            pairs = zip(self.conditions, sources, strict=True)
            sources = [(_held(own, s, normal) * s[None]).sum(1) for own, s in pairs]
        return _as_sources(sources, fields)


class _HeldArea(eqx.Module):
    """On a face, the share of each component that some conditions fix."""

    conditions: Conditions

    def __call__(self, fields: Values, x: Array, normal: Array) -> Values:
        pairs = zip(self.conditions, fields, strict=True)
        return _as_sources([jnp.diag(_held(own, u, normal)) for own, (u, _) in pairs], fields)


def faces_touching(space: Space, faces: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Return the other faces `among` these that basis functions of nodes on `faces` reach."""
    numbering, others, dim = space._numbering, np.setdiff1d(among, faces), space.mesh.dim
    nodes = numbering.nodes_on(faces, dim, space.degree)
    marked = abs(numbering.extension) @ np.bincount(nodes, minlength=space.num_nodes) > 0
    return others[marked[on_faces(numbering.cell_nodes, others, dim, space.degree)].any(1)]


def flux_through(
    form: WeakForm, fields: Fields, faces: np.ndarray, conditions: Conditions | None = None
) -> Fields:
    """Return ∫ (flux·n) z over some faces for each basis function z, or what `conditions` fix."""
    mesh, cells = form.spaces[0].mesh, form.terms[0]
    integrand = _NormalFlux(cells.integrand.unwrap(), conditions, mesh.is_revolved)
    return form.with_terms([Term(mesh._geometry(cells.geometry.rule, faces), integrand)])(fields)


@eqx.filter_jit
def reaction(
    form: WeakForm, fields: Fields, rhs: Fields | None, conditions: Conditions, name: str
) -> list[Array]:
    """Return the sum of each field's residual that belongs to the conditions on one boundary.

    At a node of several, each takes its own flux, and what is left is shared out by area. So the
    reactions of all boundaries balance the loads exactly.
    """
    mesh = form.spaces[0].mesh
    coarsest = min((s for s in form.spaces if not s.discontinuous), key=lambda s: s.degree)

    def shares(name: str, faces: np.ndarray) -> tuple[Fields, Fields]:
        own = [[each for each in listed if each.name == name] for listed in conditions]
        plane = mesh._plane()._geometry(form.terms[0].geometry.rule, faces)
        areas = form.with_terms([Term(plane, _HeldArea(own))])(fields)
        return flux_through(form, fields, faces, own), areas

    parts, own = [], mesh._topology.faces(name)
    for other in mesh._topology.ordered({each.name for listed in conditions for each in listed}):
        faces = mesh._topology.faces(other)
        # The conditions of one boundary may lie on the faces of another, for other components.
        near = np.union1d(faces_touching(coarsest, own, faces), np.intersect1d(own, faces))
        if other != name and len(near):
            parts.append(shares(other, near))
    mine = shares(name, own)
    fluxes, areas = functools.reduce(functools.partial(jax.tree.map, jnp.add), parts, mine)
    residuals = form(fields) if rhs is None else tuple(map(jnp.subtract, form(fields), rhs))

    def total(residual: Array, flux: Array, area: Array, all_flux: Array, all_area: Array) -> Array:
        share = area / jnp.where(all_area != 0, all_area, 1)
        return (flux + share * (residual - all_flux)).sum(0)

    return list(map(total, residuals, *mine, fluxes, areas))

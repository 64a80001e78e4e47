"""What holds a Dirichlet boundary: a force or an inflow, which the residual gives at its nodes.

The residual converges much faster than the flux does. But at a node on a boundary's rim it holds
the neighbours' shares too, which only the flux can tell apart.
"""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._basis import dot
from .._mesh import on_faces
from .._space import Space
from .coefficients import FieldValue
from .dirichlet import Conditions
from .weak_form import Fields, Integrand, Term, Values, WeakForm


class Holding(eqx.Module):
    """The conditions on some faces, of which only those of the boundary `name` count, or all."""

    conditions: Conditions
    name: str | None = eqx.field(static=True)

    def projector(self, field: int, count: int, normal: Array) -> Array:
        """Return the projector onto what they fix, and no stronger condition has fixed already."""
        free, held = jnp.eye(count, dtype=normal.dtype), jnp.zeros((count, count), normal.dtype)
        strength = lambda each: {"tangential": 0, "normal": 1}.get(each.part, 2)
        for each in sorted(self.conditions[field], key=strength)[::-1]:  # the last one wins
            own = dot(free, dot(each.projector(count, normal), free))
            free, held = free - own, held + own * (self.name in (None, each.name))
        return held


def _as_sources(sources: Sequence[Array], fields: Values) -> Values:
    pairs = zip(sources, fields, strict=True)
    return tuple(FieldValue(s.reshape(u.shape), jnp.zeros_like(grad)) for s, (u, grad) in pairs)


class _NormalFlux(eqx.Module):
    """On a face, flux·n of a cell's integrand; with `holding`, only the part that is fixed."""

    integrand: Integrand
    holding: Holding | None
    is_revolved: bool = eqx.field(static=True)

    def __call__(self, fields: Values, x: Array, normal: Array) -> Values:
        if self.is_revolved:  # the axis has no weight, but u/r must stay finite on it
            x = jnp.stack([x[0], jnp.maximum(x[1], jnp.finfo(x.dtype).tiny ** 0.25)])
        fluxes = [flux.reshape(-1, len(x)) for _, flux in self.integrand(fields, x, normal)]
        sources = [dot(flux, normal) for flux in fluxes]
        if (held := self.holding) is not None:
            sources = [dot(held.projector(i, len(s), normal), s) for i, s in enumerate(sources)]
        return _as_sources(sources, fields)


class _HeldArea(eqx.Module):
    """On a face, the share of each component that is fixed."""

    holding: Holding

    def __call__(self, fields: Values, x: Array, normal: Array) -> Values:
        held = (self.holding.projector(i, u.size, normal) for i, (u, _) in enumerate(fields))
        return _as_sources(list(map(jnp.diag, held)), fields)


def faces_touching(space: Space, faces: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Return the other faces `among` these that basis functions of nodes on `faces` reach."""
    numbering, others, dim = space._numbering, np.setdiff1d(among, faces), space.mesh.dim
    nodes = numbering.nodes_on(faces, dim, space.degree)
    marked = abs(numbering.extension) @ np.bincount(nodes, minlength=space.num_nodes) > 0
    return others[marked[on_faces(numbering.cell_nodes, others, dim, space.degree)].any(1)]


def flux_through(
    form: WeakForm, fields: Fields, faces: np.ndarray, holding: Holding | None = None
) -> Fields:
    """Return ∫ (flux·n) z over some faces for each basis function z, or the part that is held."""
    mesh, cells = form.spaces[0].mesh, form.terms[0]
    integrand = _NormalFlux(cells.integrand.unwrap(), holding, mesh.is_revolved)
    return form.with_terms([Term(mesh._geometry(cells.geometry.rule, faces), integrand)])(fields)


@eqx.filter_jit
def reaction(
    form: WeakForm, fields: Fields, rhs: Fields | None, conditions: Conditions, name: str
) -> list[Array]:
    """Return the sum of each field's residual that belongs to the conditions on one boundary.

    At a node of several, each takes its own flux, and what is left is shared out by area. So the
    reactions of all boundaries balance the loads exactly.
    """
    mesh, topology = form.spaces[0].mesh, form.spaces[0].mesh._topology
    names = np.array(topology.ordered({each.name for own in conditions for each in own}), object)
    space, own = next(s for s in form.spaces if not s.discontinuous), topology.faces(name)
    near = faces_touching(space, own, np.concatenate(list(map(topology.faces, names))))
    faces = np.concatenate([own, near])

    def shares(faces: np.ndarray, present: np.ndarray, name: str | None) -> tuple[Fields, Fields]:
        holding = Holding([[c for c in listed if c.name in present] for listed in conditions], name)
        plane = mesh._plane()._geometry(form.terms[0].geometry.rule, faces)
        areas = form.with_terms([Term(plane, _HeldArea(holding))])(fields)
        return flux_through(form, fields, faces, holding), areas

    # Boundaries may overlap, so the faces are grouped by all the names that they have.
    members = np.stack([np.isin(faces, topology.faces(each)) for each in names], 1)
    ours, everyones = [], []
    for row in np.unique(members, axis=0):
        group = faces[(members == row[None]).all(1)], names[row]
        everyones.append(shares(*group, None))
        if name in names[row]:
            ours.append(everyones[-1] if row.sum() == 1 else shares(*group, name))
    mine, (fluxes, areas) = (jax.tree.map(lambda *a: sum(a), *each) for each in (ours, everyones))
    residuals = form(fields) if rhs is None else tuple(map(jnp.subtract, form(fields), rhs))

    def total(residual: Array, flux: Array, area: Array, all_flux: Array, all_area: Array) -> Array:
        share = area / jnp.where(all_area != 0, all_area, 1)
        return (flux + share * (residual - all_flux)).sum(0)

    return list(map(total, residuals, *mine, fluxes, areas))

"""Users' functions in cells, on boundaries and on faces, as a `WeakForm` calls them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from .._mesh import Geometry, Mesh
from .._tracing import Function, checked_indices, is_concrete, real
from .coefficients import FieldValue, Sampled
from .field_keys import FieldKeys
from .weak_form import Values

INTERIOR = "interior"


class Face(NamedTuple):
    """A point of a face. Between cells, the normal leaves side 0."""

    x: Float[Array, " dim"]
    normal: Float[Array, " dim"]
    size: Float[Array, ""]  # the cell's volume over the face's area; of two cells, the smaller


def _is_zero(value: Any) -> bool:
    return value is None or bool(np.isscalar(value) and is_concrete(value) and value == 0)


def _shaped(value: Any, like: Array, name: str) -> Array:
    """Check one result of a user's function against the value or gradient that it multiplies."""
    array = jnp.zeros_like(like) if _is_zero(value) else real(jnp.asarray(value)).astype(like.dtype)
    if array.shape != like.shape:
        raise ValueError(
            f"{name} must have shape {like.shape}, or be 0, not {array.shape}. It is that of one "
            "point: an array in params arrives whole, unless it is wrapped in Field, PerCell or "
            "PerPoint."
        )
    return array


class UserIntegrand(eqx.Module):
    """A point function; with a `place` a boundary function; and with a `size` too, a face's."""

    function: Callable[..., Any]
    params: PyTree
    keys: FieldKeys = eqx.field(static=True)
    place: str | None = eqx.field(static=True, default=None)
    size: Any = None  # a `Sampled`

    def __call__(self, fields: Values, x: Array, normal: Array) -> Values:
        values, gradients = zip(*fields, strict=True)
        u, grad_u = self.keys.join(values), self.keys.join(gradients)
        if self.place is not None and self.size is None:
            result, names = (
                (self._evaluate(x, u, x, normal), 0),
                [f"The term on {self.place!r}"] * 2,
            )
        else:
            where = x if self.size is None else Face(x, normal, self.size.ravel()[0])
            result, kind = self._evaluate(x, u, grad_u, where), "face" if self.place else "point"
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise ValueError(f"A {kind} function must return a pair: (source, flux).")
            owner = f"On {self.place!r}, the face" if self.place else "The point"
            names = [f"{owner} function's {part}" for part in ("source", "flux")]
        sources, fluxes = map(self._checked, result, (values, gradients), names)
        return tuple(map(FieldValue, sources, fluxes))

    def _evaluate(self, x: Array, *arguments: Any) -> Any:
        try:
            with checked_indices(len(x)):
                return self.function(*arguments, self.params)
        except KeyError as error:
            known = [f"The fields are: {self.keys.choices}."] * self.keys.are_names
            if isinstance(self.params, Mapping):
                known.append(f"The keys of params are: {', '.join(map(repr, self.params))}.")
            if not known:
                raise
            raise KeyError(f"Unknown key {error} in your function. {' '.join(known)}") from error

    def _checked(self, result: Any, likes: Sequence[Array], name: str) -> list[Array]:
        parts = [None] * len(likes) if _is_zero(result) else self.keys.split(result, name)
        return list(map(_shaped, parts, likes, self.keys.labels(name)))


def checked_callable(function: Any, signature: str) -> Function:
    try:
        inspect.signature(function).bind(*range(4))
    except TypeError as error:
        raise TypeError(f"Expected a function {signature}: {error}.") from None
    return Function(function)


class FaceTerms(eqx.Module):
    """A face function, with the geometry and the sizes of each group of its faces."""

    function: Function
    groups: list[tuple[Geometry, Sampled]]
    names: tuple[str, ...] = eqx.field(static=True)


def face_terms(mesh: Mesh, faces: Mapping[str, Any], cells: Geometry) -> list[FaceTerms]:
    """Check the user's `faces`. Boundaries with one function become one term, to compile less."""
    by_function: dict[tuple[int, bool], list[str]] = {}
    for name in faces:
        _check_name(mesh, name)
        by_function.setdefault((id(faces[name]), name == INTERIOR), []).append(name)

    def geometries(mesh: Mesh, names: list[str]) -> Sequence[Geometry]:
        if names == [INTERIOR]:
            return mesh._interior(cells.rule)
        return [mesh._geometry(cells.rule, np.concatenate(list(map(mesh._topology.faces, names))))]

    def terms(names: list[str]) -> FaceTerms:
        function = checked_callable(
            faces[names[0]], f"faces[{names[0]!r}](u, grad_u, face, params)"
        )
        own = geometries(mesh, names)
        # Around an axis, sizes are lengths in the section.
        plane = geometries(mesh._plane(), names) if mesh.is_revolved else own
        section = mesh._plane()._kernel_geometry(cells.rule) if mesh.is_revolved else cells
        groups = [(each, _sizes(flat, section)) for each, flat in zip(own, plane, strict=True)]
        return FaceTerms(function, groups, tuple(names))

    return list(map(terms, sorted(map(sorted, by_function.values()))))


def _check_name(mesh: Mesh, name: str) -> None:
    if name != INTERIOR and name not in mesh.boundary_names:
        known = ", ".join(map(repr, (*mesh.boundary_names, INTERIOR)))
        raise ValueError(f"Unknown name {name!r} in `faces`. The choices are: {known}.")
    if name == INTERIOR and name in mesh.boundary_names:
        raise ValueError(f"In `faces`, {name!r} means those between cells. Rename that boundary.")
    if name == INTERIOR and mesh._devices:
        raise ValueError(
            "Terms on interior faces cannot be split between devices. Leave `devices` out."
        )


@jax.jit
def _sizes(faces: Geometry, cells: Geometry) -> Sampled:
    volumes, areas = cells.weights.sum(1), faces.weights.sum(1)
    behind = jnp.stack([side.faces.behind(volumes) for side in faces.sides if side.faces]).min(0)
    sizes = jnp.where(areas > 0, behind / jnp.where(areas > 0, areas, 1), 1)  # padding has no area
    return Sampled(sizes[:, None, None] + jnp.zeros_like(faces.weights)[:, None])

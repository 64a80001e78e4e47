"""Users' functions in cells, on boundaries and on faces, as a `WeakForm` calls them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from .._basis import Rule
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


def _face_geometries(mesh: Mesh, name: str, rule: Rule) -> Sequence[Geometry]:
    if name != INTERIOR:
        if name not in mesh.boundary_names:
            known = ", ".join(map(repr, (*mesh.boundary_names, INTERIOR)))
            raise ValueError(f"Unknown name {name!r} in `faces`. The choices are: {known}.")
        return [mesh._geometry(rule, mesh._topology.faces(name))]
    if name in mesh.boundary_names:
        raise ValueError(
            f"In `faces`, {name!r} means the faces between cells. Rename that boundary."
        )
    if mesh._devices:
        raise ValueError(
            "Terms on interior faces cannot be split between devices. Leave those out."
        )
    return mesh._interior(rule)


class FaceTerms(eqx.Module):
    """A face function, with the geometry and the sizes of each group of its faces."""

    function: Function
    groups: list[tuple[Geometry, Sampled]]

    def __init__(self, mesh: Mesh, name: str, function: Any, rule: Rule):
        self.function = checked_callable(function, f"faces[{name!r}](u, grad_u, face, params)")
        geometries = plane = _face_geometries(mesh, name, rule)
        if mesh.is_revolved:  # sizes are lengths in the section
            plane = _face_geometries(mesh._plane(), name, rule)
        volumes = mesh._plane()._kernel_geometry(rule).weights.sum(1)
        self.groups = [
            (own, _sizes(each, volumes)) for own, each in zip(geometries, plane, strict=True)
        ]


def _sizes(geometry: Geometry, volumes: Array) -> Sampled:
    behind = jnp.stack([side.faces.behind(volumes) for side in geometry.sides if side.faces]).min(0)
    areas = geometry.weights.sum(1)
    sizes = jnp.where(areas > 0, behind / jnp.where(areas > 0, areas, 1), 1)  # padding has no area
    return Sampled(sizes[:, None, None] + jnp.zeros_like(geometry.weights)[:, None])

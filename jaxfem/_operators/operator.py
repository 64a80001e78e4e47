"""Operators: weak forms as users write and call them."""

import abc
import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree

from .._basis import Quadrature, select_rule
from .._kernels import Backend, checked_backend
from .._mesh import CellShapes, Geometry
from .._rheology import min_rate_share
from .._space import Space, multipliers
from .._summary import Facts, Summarised
from .._tracing import Function, HashedByIdentity
from . import elements
from .block_csr import BlockCSR, assemble
from .coefficients import Field
from .field_keys import FieldKeys
from .regions import on_cells
from .sampling import check_alike
from .user_terms import INTERIOR, FaceTerms, UserIntegrand, checked_callable, face_terms
from .weak_form import Fields, Term, WeakForm

_ALWAYS_DIRECT = 2000  # unknowns


class AbstractOperator(HashedByIdentity, Summarised):
    """What every operator offers. Fields and results are grouped as the spaces are."""

    space: eqx.AbstractVar[Any]
    _keys: eqx.AbstractVar[FieldKeys]
    _geometry: eqx.AbstractVar[Geometry]
    _shapes: eqx.AbstractVar[CellShapes | None]

    @abc.abstractmethod
    def _bind(self, params: PyTree = None) -> WeakForm:
        """Return the form with `params` in place. Take its `snapshot` before it enters `jit`."""

    @property
    def _spaces(self) -> tuple[Space, ...]:
        return self._keys.split(self.space, "space")

    @property
    def _has_interior_terms(self) -> bool:
        return False

    def _raised(self, by: int) -> "AbstractOperator":
        """Return the same equations with higher degrees, and as many more Gauss points."""
        raised = lambda s: Space(s.mesh, s.degree + by, s.components, s.discontinuous)
        spaces, other = tuple(map(raised, self._spaces)), copy.copy(self)
        geometry = cell_geometry(spaces, len(self._geometry.rule.points) + by)
        vars(other).update(space=self._keys.join(spaces), _geometry=geometry)
        vars(other).update(_shapes=cell_shapes(spaces), **other._on_faces())
        return other

    def _on_faces(self) -> dict[str, Any]:
        """Return the fields that hold terms on faces, for the present spaces and rule."""
        return {}

    def _within_cells(self, u: Any, params: PyTree) -> tuple[WeakForm, Fields]:
        if self._has_interior_terms:
            raise ValueError(
                "Terms on interior faces join the unknowns of two cells, so they fit in no cell's "
                "matrix. `solve` needs none; for a small dense one, use jax.jacfwd(op)."
            )
        return self._at(u, params)

    @property
    def points(self) -> Float[Array, "cells points dim"]:
        """The quadrature points, in the order that `PerPoint` uses."""
        return self._geometry.x.swapaxes(1, 2)

    def __call__(self, u: Any, params: PyTree = None) -> Any:
        """The integral against every basis function, in the shape and precision of `u`."""
        form, fields = self._at(u, params)
        return self._unpack(form(fields))

    def local(self, u: Any, params: PyTree = None) -> Any:
        """Each cell's share, with no gather or scatter. `u` is shaped like `space.gather(u)`."""
        form, fields = self._at(u, params, local=True)
        return self._unpack(form(fields, local=True))

    def diagonal(self, u: Any = None, params: PyTree = None) -> Any:
        """The diagonal of the Jacobian at `u`, by default at zero, shaped like a field."""
        return self._unpack(elements.diagonal(*self._at(u, params)))

    def element_matrices(self, u: Any = None, params: PyTree = None) -> Float[Array, "cells n n"]:
        """Each cell's share of the Jacobian at `u`. Rows are test functions."""
        return elements.element_matrices(*self._within_cells(u, params))

    def matrix(
        self,
        u: Any = None,
        params: PyTree = None,
        *,
        alpha: ArrayLike = 1,
        into: BlockCSR | None = None,
    ) -> BlockCSR:
        """`alpha` times the Jacobian at `u`, assembled, plus the matrix `into` if one is given."""
        return assemble(*self._within_cells(u, params), alpha, into)

    def element_unknowns(self) -> np.ndarray:
        """(cells, n): where the rows and columns of element matrices lie in `u.ravel()`.

        Several fields are flattened and then concatenated, in the order that they were given in.
        """
        return elements.element_unknowns(self._spaces)

    def fields(self, u: Any) -> dict[str, Field]:
        """Each field of `u` with its space, by name, as `write_vtu` and `plot` take them."""
        return self._keys.by_name(list(map(Field, self._spaces, self._pack(u))))

    def _at(self, u: Any, params: PyTree, local: bool = False) -> tuple[WeakForm, Fields]:
        fields = self._pack(u, local=local)
        return self._bind(params).snapshot(jnp.result_type(*fields)), fields

    def _pack(self, u: Any, name: str = "u", local: bool = False) -> Fields:
        """Check a user's field or fields, and return them as a tuple. What is None is zero."""
        parts = [None] * len(self._spaces) if u is None else self._keys.split(u, name)
        triples = zip(self._spaces, parts, self._keys.labels(name), strict=True)
        given = [None if f is None else s._checked(f, label, local) for s, f, label in triples]
        dtype = next((f.dtype for f in given if f is not None), self._geometry.dtype)
        return tuple(
            jnp.zeros(space.local_shape if local else space.shape, dtype) if f is None else f
            for space, f in zip(self._spaces, given, strict=True)
        )

    def _unpack(self, fields: Sequence[Any]) -> Any:
        return self._keys.join(fields)


def likely_fault(form: WeakForm) -> str:
    """Return a sentence on what in a form's parameters may make a solve fail, or nothing."""
    is_unbounded = bool(min_rate_share([term.integrand.unwrap() for term in form.terms]))
    return is_unbounded * (
        " The law has no finite viscosity at rest, which only a Flow mends: give it a `min_rate`."
    )


def cell_geometry(spaces: tuple[Space, ...], quadrature: Quadrature) -> Geometry:
    """Check the spaces of an operator, and return the geometry at its quadrature points."""
    if not spaces or not all(isinstance(each, Space) for each in spaces):
        raise TypeError("space must be a Space, or a tuple or dictionary of them.")
    for each in spaces:
        check_alike(each.mesh, spaces[0].mesh, "All spaces of an operator")
    if len({each.mesh.is_revolved for each in spaces}) > 1:
        raise ValueError("All spaces of an operator must be on the revolved mesh, or none of them.")
    rule = select_rule(quadrature, max(each.degree for each in spaces))
    return spaces[0].mesh._kernel_geometry(rule)


def is_small(spaces: tuple[Space, ...]) -> bool:
    """Return whether a problem on these spaces is best factorised, whatever its cells are like."""
    return spaces[0].mesh.dim == 1 or sum(space.size for space in spaces) <= _ALWAYS_DIRECT


def cell_shapes(spaces: tuple[Space, ...]) -> CellShapes | None:
    """Judge the cells while the mesh is concrete, unless no choice depends on them."""
    return None if is_small(spaces) else CellShapes.of(spaces[0].mesh, any(multipliers(spaces)))


class Operator(AbstractOperator):
    """∫ source·z + flux:∇z for every basis function z, from `point(u, grad_u, x, params)`.

    `point` returns `(source, flux)`, shaped like `u` and `grad_u`; either may be 0. `boundary` maps
    a name to `f(u, x, normal, params)`, which adds ∫ f·z over it. `quadrature` is "gauss" for
    degree + 1 points a direction, "lobatto" for the nodes themselves, or a number of Gauss points.

    `faces` maps a boundary's name, or "interior", to `f(u, grad_u, face, params)`, which returns
    `(source, flux)` on a face. That has `.x`, `.normal` and `.size`. Between cells the other four,
    and coefficients that vary in space, have a first axis for the two sides.

    Attributes:
        space: That of u and z, or a dictionary or tuple of them on one mesh. Then `u`, `grad_u`,
            `source`, `flux` and the result are grouped likewise, and a missing name is zero.
        backend: "auto" for the fastest that can run, or "xla", "llvm" or "pallas".
    """

    space: Space | tuple[Space, ...] | dict[str, Space]
    _point: Function
    _geometry: Geometry
    _boundary: dict[str, tuple[Geometry, Function]]
    _faces: list[FaceTerms]
    backend: Backend = eqx.field(static=True)
    _keys: FieldKeys = eqx.field(static=True)
    _shapes: CellShapes | None = eqx.field(static=True)

    def __init__(
        self,
        space: Space | Sequence[Space] | Mapping[str, Space],
        point: Callable[..., Any],
        quadrature: Quadrature = "gauss",
        boundary: Mapping[str, Callable[..., Any]] | None = None,
        *,
        backend: Backend = "auto",
        faces: Mapping[str, Callable[..., Any]] | None = None,
    ):
        self._keys = FieldKeys.of(space)
        spaces = self._keys.split(space, "space")
        self._geometry, self._shapes = cell_geometry(spaces, quadrature), cell_shapes(spaces)
        self.space = self._keys.join(spaces)
        self.backend = checked_backend(backend)
        self._point = checked_callable(point, "point(u, grad_u, x, params)")
        for name, given in ("boundary", boundary), ("faces", faces):
            if not isinstance(given, Mapping | None):
                raise TypeError(f"{name} must map names to functions, not be {given!r}.")
        self._boundary, self._faces = self._terms_of(boundary or {}, faces or {})

    def _terms_of(self, boundary: Mapping[str, Any], faces: Mapping[str, Any]) -> tuple[Any, Any]:
        mesh, rule = self._spaces[0].mesh, self._geometry.rule
        on_boundaries = {
            name: (
                mesh._geometry(rule, mesh._topology.faces(name)),
                checked_callable(f, f"boundary[{name!r}](u, x, normal, params)"),
            )
            for name, f in boundary.items()
        }
        return on_boundaries, face_terms(mesh, faces, self._geometry)

    def _on_faces(self) -> dict[str, Any]:
        boundary = {name: function.unwrap() for name, (_, function) in self._boundary.items()}
        terms = self._terms_of(boundary, self._face_functions())
        return dict(zip(("_boundary", "_faces"), terms, strict=True))

    def _face_functions(self) -> dict[str, Any]:
        shared = (dict.fromkeys(each.names, each.function.unwrap()) for each in self._faces)
        return {name: function for own in shared for name, function in own.items()}

    @property
    def _has_interior_terms(self) -> bool:
        return any(INTERIOR in each.names and each.groups for each in self._faces)

    def _facts(self) -> Facts:
        return {
            "point": self._point,
            "boundary": {name: f for name, (_, f) in self._boundary.items()} or None,
            "faces": self._face_functions() or None,
            "space": self.space,
            "quadrature_points": len(self._geometry.rule.points) ** self._spaces[0].mesh.dim,
            "backend": self.backend,
        }

    def _bind(self, params: PyTree = None) -> WeakForm:
        params = on_cells(params, self._spaces[0].mesh, self._geometry)
        term = lambda geometry, f, *place: Term(
            geometry, UserIntegrand(f.unwrap(), params, self._keys, *place)
        )
        terms = [term(self._geometry, self._point)]
        terms += [term(*self._boundary[name], name) for name in sorted(self._boundary)]
        for own in self._faces:
            terms += [
                term(geometry, own.function, own.names[0], size) for geometry, size in own.groups
            ]
        return WeakForm(self._spaces, tuple(terms), self.backend)

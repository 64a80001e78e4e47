"""Operators: weak forms as users write and call them."""

import abc
import inspect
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
from .._tracing import Function, HashedByIdentity, checked_indices, is_concrete, real
from . import elements
from .block_csr import BlockCSR, assemble
from .coefficients import Field, FieldValue
from .field_keys import FieldKeys
from .regions import on_cells
from .sampling import check_alike
from .weak_form import Fields, Term, Values, WeakForm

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
        return elements.element_matrices(*self._at(u, params))

    def matrix(
        self,
        u: Any = None,
        params: PyTree = None,
        *,
        alpha: ArrayLike = 1,
        into: BlockCSR | None = None,
    ) -> BlockCSR:
        """`alpha` times the Jacobian at `u`, assembled, plus the matrix `into` if one is given."""
        return assemble(*self._at(u, params), alpha, into)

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


class _UserIntegrand(eqx.Module):
    """A point function, or with `boundary` a boundary function, as a `WeakForm` calls it."""

    function: Callable[..., Any]
    params: PyTree
    keys: FieldKeys = eqx.field(static=True)
    boundary: str | None = eqx.field(static=True)

    def __call__(self, fields: Values, x: Array, normal: Array) -> Values:
        values, gradients = zip(*fields, strict=True)
        u, grad_u = self.keys.join(values), self.keys.join(gradients)
        if self.boundary is None:
            result, name = self._evaluate(x, u, grad_u, x), "The point function's source"
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise ValueError("A point function must return a pair: (source, flux).")
        else:
            result, name = (self._evaluate(x, u, x, normal), 0), f"The term on {self.boundary!r}"
        sources = self._checked(result[0], values, name)
        fluxes = self._checked(result[1], gradients, "The point function's flux")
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

    Attributes:
        space: That of u and z, or a dictionary or tuple of them on one mesh. Then `u`, `grad_u`,
            `source`, `flux` and the result are grouped likewise, and a missing name is zero.
        backend: "auto" for the fastest that can run, or "xla", "llvm" or "pallas".
    """

    space: Space | tuple[Space, ...] | dict[str, Space]
    _point: Function
    _geometry: Geometry
    _boundary: dict[str, tuple[Geometry, Function]]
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
    ):
        self._keys = FieldKeys.of(space)
        spaces = self._keys.split(space, "space")
        self._geometry, self._shapes = cell_geometry(spaces, quadrature), cell_shapes(spaces)
        self.space = self._keys.join(spaces)
        self.backend = checked_backend(backend)
        self._point = Function(_callable(point, "point(u, grad_u, x, params)"))
        mesh = self._spaces[0].mesh
        self._boundary = {
            name: (
                mesh._geometry(self._geometry.rule, mesh._topology.faces(name)),
                Function(_callable(f, f"boundary[{name!r}](u, x, normal, params)")),
            )
            for name, f in (boundary or {}).items()
        }

    def _facts(self) -> Facts:
        return {
            "point": self._point,
            "boundary": {name: f for name, (_, f) in self._boundary.items()} or None,
            "space": self.space,
            "quadrature_points": len(self._geometry.rule.points) ** self._spaces[0].mesh.dim,
            "backend": self.backend,
        }

    def _bind(self, params: PyTree = None) -> WeakForm:
        params = on_cells(params, self._spaces[0].mesh, self._geometry)
        terms = [
            Term(geometry, _UserIntegrand(function.unwrap(), params, self._keys, name))
            for name, (geometry, function) in [
                (None, (self._geometry, self._point)),
                *sorted(self._boundary.items()),
            ]
        ]
        return WeakForm(self._spaces, tuple(terms), self.backend)


def _callable(function: Any, signature: str) -> Callable[..., Any]:
    try:
        inspect.signature(function).bind(*range(4))
    except TypeError as error:
        raise TypeError(f"Expected a function {signature}: {error}.") from None
    return function

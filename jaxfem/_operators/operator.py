"""Operators: weak forms as users write and call them."""

import abc
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree

from .._basis.polynomials import Quadrature, select_rule
from .._kernels.dispatch import Backend, checked_backend
from .._mesh.geometry import Geometry
from .._space.space import Space
from .._summary import Facts, Summarised
from .._tracing import Function, HashedByIdentity, checked_indices, is_concrete, real
from . import elements
from .block_csr import BlockCSR, assemble
from .coefficients import FieldValue
from .sampling import check_alike
from .weak_form import Fields, Term, Values, WeakForm


class AbstractOperator(HashedByIdentity, Summarised):
    """What every operator offers. With a tuple of spaces, fields and results are tuples too."""

    space: eqx.AbstractVar[Any]
    _geometry: eqx.AbstractVar[Geometry]

    @abc.abstractmethod
    def _bind(self, params: PyTree = None) -> WeakForm:
        """The form with `params` in place. Of a user's functions, take its `snapshot`."""

    @property
    def _spaces(self) -> tuple[Space, ...]:
        return self.space if isinstance(self.space, tuple) else (self.space,)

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

        Several fields are flattened and then concatenated.
        """
        return elements.element_unknowns(self._spaces)

    def _at(self, u: Any, params: PyTree, local: bool = False) -> tuple[WeakForm, Fields]:
        fields = self._pack(u, local=local)
        return self._bind(params).snapshot(jnp.result_type(*fields)), fields

    def _pack(self, u: Any, name: str = "u", local: bool = False) -> Fields:
        """From a user's field or fields, or None for zero, to a checked tuple."""
        if u is None:
            shapes = (space.local_shape if local else space.shape for space in self._spaces)
            return tuple(jnp.zeros(shape, self._geometry.dtype) for shape in shapes)
        fields = one_for_each(self.space, u, name)
        return tuple(s._checked(f, name, local) for s, f in zip(self._spaces, fields, strict=True))

    def _unpack(self, fields: Sequence[Any]) -> Any:
        return tuple(fields) if isinstance(self.space, tuple) else fields[0]


def one_for_each(space: Any, value: Any, name: str) -> tuple[Any, ...]:
    if not isinstance(space, tuple):
        return (value,)
    if not isinstance(value, tuple | list) or len(value) != len(space):
        raise ValueError(f"{name} must be a tuple of {len(space)}, one for each space.")
    return tuple(value)


def _shaped(value: Any, like: Any, name: str) -> Any:
    """Check one result of a user's function against the value or gradient that it multiplies."""
    if value is None or (np.isscalar(value) and is_concrete(value) and value == 0):
        value = None if not isinstance(like, tuple) else (None,) * len(like)
    if isinstance(like, tuple):
        pairs = enumerate(zip(one_for_each(like, value, f"The {name}"), like, strict=True))
        return tuple(_shaped(v, each, f"{name} of space {i}") for i, (v, each) in pairs)
    array = jnp.zeros_like(like) if value is None else real(jnp.asarray(value)).astype(like.dtype)
    if array.shape != like.shape:
        raise ValueError(
            f"The {name} must have shape {like.shape}, or be 0, not {array.shape}. It is that of "
            "one point: an array in params arrives whole, unless it is wrapped in Field, PerCell "
            "or PerPoint."
        )
    return array


class UserIntegrand(eqx.Module):
    """A point function, or with `boundary` a boundary function, as a `WeakForm` calls it."""

    function: Callable[..., Any]
    params: PyTree
    mixed: bool = eqx.field(static=True, default=False)
    boundary: str | None = eqx.field(static=True, default=None)

    def __call__(self, fields: Values, x: Array, normal: Array) -> Values:
        u, grad_u = zip(*fields, strict=True) if self.mixed else fields[0]
        function = checked_indices(len(x))(lambda *known: self.function(*known, self.params))
        if self.boundary is None:
            result, name = function(u, grad_u, x), "point function's source"
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise ValueError("A point function must return a pair: (source, flux).")
        else:
            result = function(u, x, normal), None
            name = f"term on {self.boundary!r}"
        source = _shaped(result[0], u, name)
        flux = _shaped(result[1], grad_u, "point function's flux")
        return tuple(map(FieldValue, source, flux)) if self.mixed else (FieldValue(source, flux),)


def cell_geometry(space: Any, quadrature: Quadrature) -> Geometry:
    """The geometry of an operator on a space or a tuple of them, which this checks."""
    spaces = space if isinstance(space, tuple) else (space,)
    if not spaces or not all(isinstance(each, Space) for each in spaces):
        raise TypeError("space must be a Space, or a tuple of them.")
    for each in spaces:
        check_alike(each.mesh, spaces[0].mesh, "All spaces of an operator")
    rule = select_rule(quadrature, max(each.degree for each in spaces))
    return spaces[0].mesh._kernel_geometry(rule)


class Operator(AbstractOperator):
    """∫ source·z + flux:∇z for every basis function z, from `point(u, grad_u, x, params)`.

    `point` returns `(source, flux)`, shaped like `u` and `grad_u`; either may be 0. `boundary` maps
    a name to `f(u, x, normal, params)`, which adds ∫ f·z over it. `quadrature` is "gauss" for
    degree + 1 points a direction, "lobatto" for the nodes themselves, or a number of Gauss points.

    Attributes:
        space: That of u and z, or a tuple of them on one mesh. Then `u`, `grad_u`, `source`, `flux`
            and the result are tuples too.
        backend: "auto" for the fastest that can run, "xla" or "pallas".
    """

    space: Space | tuple[Space, ...]
    _point: Function
    _geometry: Geometry
    _boundary: dict[str, tuple[Geometry, Function]]
    backend: Backend = eqx.field(static=True)

    def __init__(
        self,
        space: Space | Sequence[Space],
        point: Callable[..., Any],
        quadrature: Quadrature = "gauss",
        boundary: Mapping[str, Callable[..., Any]] | None = None,
        *,
        backend: Backend = "auto",
    ):
        self.space = tuple(space) if isinstance(space, Sequence) else space
        self._geometry = cell_geometry(self.space, quadrature)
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
        regions = [(None, (self._geometry, self._point)), *self._boundary.items()]
        terms = [
            Term(geometry, UserIntegrand(f.unwrap(), params, isinstance(self.space, tuple), name))
            for name, (geometry, f) in regions
        ]
        return WeakForm(self._spaces, tuple(terms), self.backend)


def _callable(function: Any, signature: str) -> Callable[..., Any]:
    try:
        inspect.signature(function).bind(*range(4))
    except TypeError as error:
        raise TypeError(f"Expected a function {signature}: {error}.") from None
    return function

"""Diffusion with a reaction term, for any components or for the full stress."""

from typing import Any

import equinox as eqx
from jaxtyping import Array, PyTree

from .._basis import Quadrature
from .._kernels import Backend, checked_backend
from .._mesh import CellShapes, Geometry
from .._space import Space
from .coefficients import FieldValue, scalar_at
from .field_keys import FieldKeys
from .operator import AbstractOperator, cell_geometry, cell_shapes
from .regions import on_cells, scalar_coefficient
from .weak_form import Term, Values, WeakForm


class _Integrand(eqx.Module):
    h1: Any
    h2: Any
    stress: bool = eqx.field(static=True)

    def __call__(self, fields: Values, x: Array, normal: Array) -> Values:
        ((u, grad_u),) = fields
        strain = grad_u + grad_u.T if self.stress else grad_u
        return (FieldValue(scalar_at(self.h2, x, "h2") * u, scalar_at(self.h1, x, "h1") * strain),)


class _AbstractHelmholtz(AbstractOperator):
    space: Space
    h1: Any
    h2: Any
    _geometry: Geometry
    backend: Backend = eqx.field(static=True)
    _shapes: CellShapes | None = eqx.field(static=True)
    _keys: FieldKeys = eqx.field(static=True, default=FieldKeys(None))

    def _set_up(
        self, space: Space, h1: Any, h2: Any, quadrature: Quadrature, backend: Backend
    ) -> None:
        self.space, self._geometry = space, cell_geometry((space,), quadrature)
        self.h1, self.h2 = scalar_coefficient(h1, "h1"), scalar_coefficient(h2, "h2")
        self.backend, self._shapes = checked_backend(backend), cell_shapes((space,))

    def _bind(self, params: PyTree = None) -> WeakForm:
        if params is not None:
            raise ValueError(f"{type(self).__name__} takes no params: it holds h1 and h2 itself.")
        h1, h2 = on_cells((self.h1, self.h2), self.space.mesh, self._geometry)
        integrand = _Integrand(h1, h2, isinstance(self, StressHelmholtz))
        return WeakForm(self._spaces, (Term(self._geometry, integrand),), self.backend)


class Helmholtz(_AbstractHelmholtz):
    """∫ h1 ∇u·∇z + h2 u z, for each component.

    A coefficient is a number, a function of position, a `Field`, `PerCell`, `PerPoint` or
    `PerRegion`.

    Attributes:
        space: That of u and z.
        h1: The diffusivity.
        h2: The factor on u.
        backend: "auto" for the fastest that can run, or "xla", "llvm" or "pallas".
    """

    def __init__(
        self,
        space: Space,
        h1: Any = 1,
        h2: Any = 0,
        quadrature: Quadrature = "gauss",
        *,
        backend: Backend = "auto",
    ):
        self._set_up(space, h1, h2, quadrature, backend)


class StressHelmholtz(_AbstractHelmholtz):
    """∫ h1 (∇u + ∇uᵀ):∇z + h2 u·z, with coefficients as for `Helmholtz`.

    Attributes:
        space: That of u and z.
        h1: The viscosity.
        h2: The factor on u.
        backend: "auto" for the fastest that can run, or "xla", "llvm" or "pallas".
    """

    def __init__(
        self,
        space: Space,
        h1: Any = 1,
        h2: Any = 0,
        quadrature: Quadrature = "lobatto",
        *,
        backend: Backend = "auto",
    ):
        self._set_up(space, h1, h2, quadrature, backend)
        need_velocity_space(space, "StressHelmholtz")


def need_velocity_space(space: Space, user: str) -> None:
    if space.components != space.mesh.dim or space.discontinuous:
        raise ValueError(f"{user} needs a continuous space with components={space.mesh.dim}.")

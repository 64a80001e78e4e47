"""Coefficients that are given region by region."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from .._mesh import Geometry, Mesh
from .._rheology import ViscosityLaw
from .._summary import Summarised
from .._tracing import Function, as_coefficient, value_at
from .coefficients import PerCell, PerPoint, is_varying, scalar_at


class PerRegion(Summarised):
    """A value for each named region of a mesh. A point function sees that of its own cell.

    The values are numbers, arrays or functions of position of one shape, or viscosity laws of one
    class. Every cell must lie in exactly one of the regions, unless there is a `default`.

    Attributes:
        values: The value for each name.
        default: The value in all other cells, or None.
    """

    values: dict[str, Any]
    default: Any

    def __init__(self, values: Mapping[str, Any], *, default: Any = None):
        if not isinstance(values, Mapping) or not values:
            raise TypeError(f"PerRegion takes a dictionary of values by region, not {values!r}.")
        self.values = {name: _stored(value) for name, value in values.items()}
        self.default = None if default is None else _stored(default)

    def _owners(self, mesh: Mesh) -> np.ndarray:
        """Return for each cell the place of its value, where the default comes last."""
        names, topology = list(self.values), mesh._topology
        owners = np.full(mesh.num_cells, len(names))
        for place, name in enumerate(names):
            cells = topology.region(name)
            if (other := owners[cells].min(initial=len(names))) < len(names):
                raise ValueError(
                    f"PerRegion has two values for the cells that are in both {names[other]!r} and "
                    f"{name!r}. Give the larger region's value as `default`."
                )
            owners[cells] = place
        if self.default is None and len(bare := np.flatnonzero(owners == len(names))):
            within = [
                repr(n) for n, cells in topology.regions.items() if np.isin(cells, bare).any()
            ]
            advice = f"Add one for {', '.join(within)}, or give" if within else "Give"
            raise ValueError(f"PerRegion has no value for {len(bare)} cells. {advice} a `default`.")
        return owners

    def _on(self, mesh: Mesh, geometry: Geometry) -> Any:
        """Return the same coefficient by cell, or by point if some value is a function."""
        owners = self._owners(mesh)
        named = self.values | ({} if self.default is None else {"the default": self.default})
        values, x = list(named.values()), jax.ShapeDtypeStruct((mesh.dim,), geometry.dtype)

        def kind(value: Any) -> Any:
            if _is_law(value):
                return f"{type(value).__name__} with {len(jax.tree.leaves(value))} parameters"
            return jax.eval_shape(lambda x: value_at(value, x), x).shape

        kinds = {name: kind(value) for name, value in named.items()}
        if len(set(kinds.values())) > 1:
            found = ", ".join(f"{each} for {name}" for name, each in kinds.items())
            raise ValueError(f"A PerRegion needs values of one shape or class, but has {found}.")
        if not any(isinstance(value, Function) for value in values):
            return jax.tree.map(lambda *leaves: PerCell(jnp.stack(leaves)[owners]), *values)
        rows, points = mesh._topology.cells.arranged(owners), geometry.x.swapaxes(1, 2)
        shape = *points.shape[:2], *kind(values[0])
        result = jnp.zeros(shape, points.dtype)
        for place, value in enumerate(values):  # a function may be NaN outside its region
            own = np.flatnonzero(rows == place)
            sampled = jax.vmap(jax.vmap(lambda x, value=value: value_at(value, x)))(points[own])
            result = result.at[own].set(sampled)
        return PerPoint(mesh._devices.split(result))


def _is_law(value: Any) -> bool:
    return isinstance(value, ViscosityLaw)


def _stored(value: Any) -> Array | Function | ViscosityLaw:
    return value if _is_law(value) else as_coefficient(value)


def scalar_coefficient(value: Any, name: str) -> Any:
    """Store anything that a built-in form takes as a coefficient, for `scalar_at`."""
    value = value if is_varying(value) or isinstance(value, PerRegion) else as_coefficient(value)
    return scalar_at(value, value, name) if isinstance(value, jax.Array) else value


def on_cells(tree: PyTree, mesh: Mesh, geometry: Geometry) -> Any:
    """Replace each `PerRegion` in `tree` by its values in the cells that `geometry` tabulates."""
    is_regional = lambda node: isinstance(node, PerRegion)
    place = lambda node: node._on(mesh, geometry) if is_regional(node) else node
    return jax.tree.map(place, tree, is_leaf=is_regional)

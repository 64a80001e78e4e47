"""The pressure of fluid at rest, from which a flow's unknowns are measured.

An atmosphere or a column of water can exceed the stresses of a slow flow by ten orders. Left in the
equations, it would hide the flow from the stopping tests, and drown it in rounding.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._mesh import adjugate, outward_normal
from .._operators import Operator, PerPoint
from .._space import Space, mode_orders, periodic_shifts
from .conditions import Open
from .coordinates import Coordinates


class Datum(NamedTuple):
    """The pressure `level` + `slope`·x."""

    level: Any = None  # None if there is no datum at all
    slope: Any = None  # None without a body force

    @classmethod
    def of(
        cls, operator: Operator, force: Any, openings: Mapping[str, Open], coordinates: Coordinates
    ) -> "Datum":
        """Balance the mean body force, and match the lowest opening or else have mean zero."""
        datum = cls() if force is None else cls._under(operator, force)

        def excess(name: str) -> Array:
            geometry, pick = operator._boundary[name][0], operator._spaces[0]._devices.pick
            x, inverse = (pick(each[..., 0], 0) for each in (geometry.x, geometry.inverse))
            normal = coordinates.embedded(outward_normal(inverse))
            return -jnp.sum(openings[name]._traction(name, x, normal, datum.at(x)) * normal)

        if not openings:
            return datum
        least = jnp.array(list(map(excess, openings)), operator._geometry.dtype).min()
        return datum._replace(
            level=jax.lax.stop_gradient(least if force is None else least + datum.level)
        )

    @classmethod
    def _under(cls, operator: Operator, force: Any) -> "Datum":
        weights = operator._geometry.weights
        shares = weights[..., None] / weights.sum()
        mean = lambda by_point: (shares * by_point).sum((0, 1))
        slope = mean(force.array) if isinstance(force, PerPoint) else force
        is_periodic = periodic_shifts(operator._spaces[0]).any(0)
        slope = jnp.where(is_periodic, 0, slope[: len(is_periodic)]).astype(shares.dtype)
        return cls(-(slope * mean(operator.points)).sum(), slope)

    def at(self, x: Any) -> Any:
        level = 0 if self.level is None else self.level
        return level if self.slope is None else level + (self.slope * x).sum()

    def added_to(self, space: Space, pressure: Float[Array, " nodes"]) -> Float[Array, " nodes"]:
        """Add the datum to a field of a discontinuous space, of degree 1 or more."""
        if self.level is None:
            return pressure
        assert space._frames is not None
        orders, metrics = mode_orders(space.mesh.dim, space.degree), space._frames[:, 1:]
        by_cell = jax.vmap(self.at)(space._frames[:, 0])[:, None] * (orders.sum(1) == 0)[None]
        if self.slope is not None:
            axes, scale = range(space.mesh.dim), abs(metrics).max((1, 2))
            # Scaled, since a determinant in SI units can leave the range of float32.
            rows, determinant = adjugate([[metrics[:, k, d] / scale for d in axes] for k in axes])
            for k in axes:
                rise = sum(self.slope[d] * rows[d][k] for d in axes) / (determinant * scale)
                by_cell += rise[:, None] * ((orders.sum(1) == 1) & (orders[:, k] == 1))[None]
        return pressure + space._layout.masked(by_cell.ravel()).astype(pressure.dtype)

"""Walls that turn, and walls along which the fluid slides."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from .._ranges import check_ranges, parameter
from .._summary import Summarised
from .._tracing import Coefficient, float_array, is_known_zero, values_at, vector_coefficient


class Rotating(Summarised):
    """A round wall that turns about its own axis, and to which the fluid sticks.

    Attributes:
        angular_velocity: In radians per unit time. With `swirl` it is a number, about the x axis.
            In plane flow it is a number, anticlockwise, and in 3D a vector along the axis.
        about: A point on the axis, or None for the origin.
    """

    angular_velocity: Array = parameter()
    about: Array | None = parameter(default=None)

    def __check_init__(self) -> None:
        check_ranges(self, "Rotating")

    def _velocity(self, name: str, x: Array, size: int) -> Array:
        """Return the velocity at `x`, which with swirl has the `size` 3 on a plane mesh."""
        omega, shape = self.angular_velocity.astype(x.dtype), (3,) * (len(x) == 3)
        if omega.shape != shape:
            kind = "a vector along the axis" if shape else "one number"
            raise ValueError(
                f"The angular velocity on {name!r} must be {kind}, not of shape {omega.shape}."
            )
        if size > len(x):
            if self.about is not None:
                raise ValueError(f"With swirl, {name!r} turns about the x axis. Leave out `about`.")
            return jnp.pad(omega * x[1:], (2, 0))
        if self.about is not None:
            x = x - values_at(self.about, x, x.shape, f"`about` on {name!r}")
        return jnp.cross(omega, x) if shape else omega * jnp.stack([-x[1], x[0]])


class WallSlip(Summarised):
    """A wall along which the fluid slides at speed · ((τ − threshold) / stress)^exponent.

    τ is the wall shear stress. Up to the threshold the fluid sticks, and nothing flows through.

    Attributes:
        speed: The slip velocity where τ exceeds the threshold by `stress`.
        stress: A reference, which `fit` holds.
        exponent: 1 gives Navier's law; melts have 2 to 5.
        threshold: The stress at which slip begins.
        velocity: The wall's own: a vector, a function of position or a `Rotating`. Only its part
            along the wall counts. It is None for a wall at rest.
    """

    speed: Array = parameter(lower=0, strict=True, logarithmic=True)
    stress: Array = parameter(lower=0, strict=True, fixed=True)
    exponent: Array = parameter(lower=0, strict=True)
    threshold: Array = parameter(lower=0)
    velocity: Coefficient | Rotating | None = None

    def __init__(
        self,
        speed: ArrayLike,
        stress: ArrayLike,
        exponent: ArrayLike = 1,
        threshold: ArrayLike = 0,
        velocity: Any = 0,
    ):
        numbers = map(float_array, (speed, stress, exponent, threshold))
        self.speed, self.stress, self.exponent, self.threshold = numbers
        if velocity is not None and not isinstance(velocity, Rotating):
            velocity = vector_coefficient(velocity, "The velocity of a WallSlip")
        # Otherwise `fit` would set a wall at rest in motion.
        is_at_rest = is_known_zero(velocity) and not jnp.shape(velocity)  # pyright: ignore
        self.velocity = None if is_at_rest else velocity

    def __check_init__(self) -> None:
        check_ranges(self, "WallSlip")

    def _velocity(self, name: str, x: Array, size: int) -> Array:
        if isinstance(self.velocity, Rotating):
            return self.velocity._velocity(name, x, size)
        if self.velocity is None:
            return jnp.zeros(size, x.dtype)
        return values_at(self.velocity, x, (size,), f"The wall's velocity on {name!r}")

    def _friction(self, name: str, slip_squared: Array) -> Array:
        """Return τ over the slip velocity, from the square of that, which must not be 0."""
        if any(each.shape for each in (self.speed, self.stress, self.exponent, self.threshold)):
            raise ValueError(
                f"Each parameter of the WallSlip on {name!r} must be one number. Use jax.vmap to "
                "solve for several."
            )
        logarithm = jnp.log(slip_squared) / 2
        excess = self.stress * jnp.exp((logarithm - jnp.log(self.speed)) / self.exponent)
        return ((self.threshold + excess) * jnp.exp(-logarithm)).astype(slip_squared.dtype)

"""The time steps for which densities stay positive and the scheme stable."""

import decimal
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._batching import run_opaque
from .._devices import Devices
from .._tracing import is_concrete
from ._links import total_weight

MAX_PECLET = 2  # beyond it, migration makes densities negative however short the step


class Rates(NamedTuple):
    """The rates, per second, and the cell Péclet numbers that limit the time step."""

    diffusion: Float[Array, " species"]  # D / h²
    peclet: Float[Array, " species"]  # the largest drop in energy along a link, over kT
    relaxation: Float[Array, ""]  # the largest conductivity over the permittivity
    advection: Float[Array, "dim *#cells"]  # u / h


def _retained_fraction(advection: Array, dt: Array) -> Array:
    """Return the least fraction that advection leaves in a cell, or -1 beyond the CFL limit."""
    shares = 1 - dt * abs(advection)
    return jnp.where((shares >= 0).all(0), shares.prod(0), -1).min()


def _allows(rates: Rates, dt: Array, retained: Array) -> Bool[Array, ""]:
    """Return whether a step of `dt` is stable and keeps densities positive."""
    leaving = dt * rates.diffusion * (1 + rates.peclet / 2) * total_weight(len(rates.advection))
    positive = (leaving <= retained) & (rates.peclet <= MAX_PECLET) & (rates.diffusion >= 0)
    # The shortest wave of charge decays by both diffusion and conduction, and must not overshoot.
    stable = dt * (4 * rates.diffusion.max() + rates.relaxation) <= 2
    return positive.all() & stable & (dt >= 0)


@jax.jit
def largest_step(rates: Rates) -> Array:
    """Return the largest allowed step, by bisection, since the limit is a cubic in each cell."""
    rates = jax.lax.stop_gradient(rates)
    diffusion = abs(rates.diffusion * (1 + rates.peclet / 2)).max()
    fastest = jnp.stack([4 * diffusion, rates.relaxation, abs(rates.advection).max()]).max()

    def halve(_: Any, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bounds[0] + bounds[1]) / 2
        allowed = _allows(rates, middle, _retained_fraction(rates.advection, middle))
        return jnp.where(allowed, middle, bounds[0]), jnp.where(allowed, bounds[1], middle)

    halvings = jnp.finfo(fastest.dtype).nmant + 6
    largest, _ = jax.lax.fori_loop(0, halvings, halve, (jnp.zeros_like(fastest), 4 / fastest))
    return jnp.where(fastest == 0, jnp.inf, largest)


def _refuse(dt: Any, largest: Any, peclet: Any) -> Any:
    """Raise an error that says which time step would be allowed."""
    dt, largest, peclet = float(dt), float(largest), float(np.max(peclet))
    if peclet > MAX_PECLET:
        raise ValueError(
            f"no dt keeps densities positive: an ion's energy drops by {peclet:.3g} kT between "
            f"neighbouring cells, and at most {MAX_PECLET} kT is allowed; use a finer grid."
        )
    if not (largest > 0 and dt >= 0):
        raise ValueError(
            "no dt is allowed: spacing, temperature and permittivity must be positive, dt and "
            "diffusivities not negative, and velocity, potential and the densities of ions finite. "
            "Cells where the velocity is NaN belong in walls."
        )
    rounded_down = decimal.Context(6, decimal.ROUND_DOWN).create_decimal(repr(largest))
    raise ValueError(
        f"dt = {dt:.6g} breaks the limit of stability and positivity; the largest allowed is "
        f"{float(rounded_down):.6g} (see max_time_step)."
    )


def _refuse_on(devices: Devices, dt: Array, largest: Array, peclet: Array) -> Array:
    """Call `_refuse` under `jit` on every device. `error_if` cannot put a number in its message."""

    def on_each(dt: Array, largest: Array, peclet: Array) -> Array:
        if devices:  # they meet first, so that none waits in an exchange for one that has quit
            dt = devices.total(jnp.where(devices.part() == 0, dt, 0))
        return jax.pure_callback(_refuse, jax.ShapeDtypeStruct((), dt.dtype), dt, largest, peclet)

    return devices.guard(on_each, dt, largest, peclet, axes=None)


class TimeStepGuard(eqx.Module):
    """A check that a time step is within the limits, which also works under `jit`."""

    tested: Array
    retained: Array  # costly to find, and the same in all steps
    throw: bool = eqx.field(static=True)
    devices: Devices = eqx.field(static=True)

    def __init__(self, rates: Rates, dt: Array, throw: bool, devices: Devices):
        self.throw, self.devices = throw, devices
        # A step at the very limit must pass whichever way round-off falls.
        self.tested = jax.lax.stop_gradient(dt) * (1 - 16 * float(jnp.finfo(dt.dtype).eps))
        self.retained = _retained_fraction(rates.advection, self.tested)

    def __call__(self, dt: Array, rates: Rates) -> Array:
        """Return `dt`, for which this was built, if it is allowed. If not, raise or return NaN."""
        allowed = _allows(rates, self.tested, self.retained)
        if not self.throw:
            return dt * jnp.where(allowed, 1, jnp.nan).astype(dt.dtype)
        if is_concrete((allowed, dt, rates)):
            return dt if allowed else _refuse(dt, largest_step(rates), rates.peclet)

        def one_or_error(allowed: Array, dt: Array, rates: Rates) -> Array:
            fail = lambda: _refuse_on(self.devices, dt, largest_step(rates), rates.peclet)
            return jax.lax.cond(allowed, lambda: jnp.ones_like(dt), fail)

        return dt * run_opaque(one_or_error, allowed, dt, rates)

"""The features of a measured flow curve, from which laws guess their parameters."""

from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike


class LogCurve(NamedTuple):
    """The logarithms of a flow curve's shear rates and viscosities, in the order of rising rate."""

    rate: np.ndarray
    viscosity: np.ndarray

    @classmethod
    def of(cls, shear_rate: ArrayLike, viscosity: ArrayLike) -> "LogCurve":
        """Check measurements, sort them and take their logarithms."""
        rates, viscosities = np.asarray(shear_rate, float), np.asarray(viscosity, float)
        if rates.shape != viscosities.shape or not rates.size:
            raise ValueError(
                "shear_rate and viscosity must have the same shape and not be empty, but their "
                f"shapes are {rates.shape} and {viscosities.shape}."
            )
        for name, values in ("shear_rate", rates), ("viscosity", viscosities):
            for i in np.flatnonzero(~(np.isfinite(values) & (values > 0))):
                raise ValueError(
                    f"{name}[{i}] is {values.flat[i]:g}, but must be positive and finite."
                )
        order = np.argsort(rates, None)
        return cls(np.log(rates.flat[order]), np.log(viscosities.flat[order]))

    def slope(self) -> float:
        """Return the slope of the least-squares line, or 0 for a single shear rate."""
        centred = self.rate - self.rate.mean()
        return float(centred @ self.viscosity / (centred @ centred)) if np.ptp(self.rate) else 0.0

    def power_law(self) -> tuple[float, float]:
        """Return the consistency and the index n of the best power law, with n kept positive."""
        n = max(1 + self.slope(), 0.05)
        return float(np.exp(np.mean(self.viscosity - (n - 1) * self.rate))), n

    def plateau_and_power_law(self) -> tuple[float, float, float]:
        """Return the zero-shear viscosity, the relaxation time and the steepest part's index n.

        The time is the inverse of the rate at which that part's power law meets the plateau.
        """
        length = min(max(len(self.rate) // 3, 2), len(self.rate))
        windows = np.lib.stride_tricks.sliding_window_view(np.array(self), length, axis=1)
        parts = [LogCurve(*part) for part in windows.swapaxes(0, 1)[:: 1 + length // 10]]
        trend = np.sign(self.slope())
        consistency, n = max(parts, key=lambda part: trend * part.slope()).power_law()
        plateau = np.median(self.viscosity[:3])
        knee = (plateau - np.log(consistency)) / (n - 1) if abs(n - 1) > 0.01 else self.rate.mean()
        return float(np.exp(plateau)), float(np.exp(-np.clip(knee, *self.rate[[0, -1]]))), n

    def yield_stress_and_power_law(self) -> tuple[float, float, float]:
        """Return a yield stress of half the least stress, and the rest's high-rate power law."""
        stress, upper = np.exp(self.rate + self.viscosity), slice((len(self.rate) - 1) // 2, None)
        rest = np.log(stress - stress.min() / 2) - self.rate
        return float(stress.min() / 2), *LogCurve(self.rate[upper], rest[upper]).power_law()

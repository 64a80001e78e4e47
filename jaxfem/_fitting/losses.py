"""What a residual costs: its square, or less than that far out, where outliers lie."""

import abc
import math
from typing import Any

import numpy as np


class Loss(abc.ABC):
    """A cost ρ(z) of a residual z, in units of the noise, which is z² near 0."""

    @abc.abstractmethod
    def share(self, z: Any, xp: Any = np) -> Any:
        """Return ρ(z) / z², by `numpy` or `jax.numpy`."""

    @abc.abstractmethod
    def weight(self, z: np.ndarray) -> np.ndarray:
        """Return ρ′(z) / 2z."""

    @abc.abstractmethod
    def curvature(self, z: np.ndarray) -> np.ndarray:
        """Return ρ″(z) / 2."""

    @abc.abstractmethod
    def normaliser(self) -> float:
        """Return the integral of exp(−ρ / 2), which makes that a density."""


class _Squares(Loss):
    def share(self, z: Any, xp: Any = np) -> Any:
        return xp.ones_like(z)

    def weight(self, z: np.ndarray) -> np.ndarray:
        return np.ones_like(z)

    def curvature(self, z: np.ndarray) -> np.ndarray:
        return np.ones_like(z)

    def normaliser(self) -> float:
        return math.sqrt(2 * math.pi)


class _Huber(Loss):
    """Huber's loss, but logarithmic far out. A linear tail would let each wild value pull on."""

    knee = 1.345  # on Gaussian noise, this keeps 95% of the efficiency of least squares
    tail = 4.0

    def share(self, z: Any, xp: Any = np) -> Any:
        size = xp.maximum(abs(z), self.knee)
        reach = xp.minimum(size, self.tail) * (1 + xp.log(xp.maximum(size / self.tail, 1)))
        return self.knee * (2 * reach - self.knee) / size**2

    def weight(self, z: np.ndarray) -> np.ndarray:
        return self.knee / np.maximum(abs(z), self.knee) / np.maximum(abs(z) / self.tail, 1)

    def curvature(self, z: np.ndarray) -> np.ndarray:
        return np.select([abs(z) <= self.knee, abs(z) > self.tail], [1, -self.weight(z)])

    def normaliser(self) -> float:
        knee, tail = self.knee, self.tail
        at_knee, at_tail = math.exp(-(knee**2) / 2), math.exp(knee**2 / 2 - knee * tail)
        core = math.sqrt(2 * math.pi) * math.erf(knee / math.sqrt(2))
        return core + 2 * (at_knee - at_tail) / knee + 2 * at_tail * tail / (knee * tail - 1)


class _Cauchy(Loss):
    width = 2.385  # for the same efficiency

    def share(self, z: Any, xp: Any = np) -> Any:
        square = (z / self.width) ** 2 + 1e-15
        return xp.log1p(square) / square

    def weight(self, z: np.ndarray) -> np.ndarray:
        return 1 / (1 + (z / self.width) ** 2)

    def curvature(self, z: np.ndarray) -> np.ndarray:
        return self.weight(z) * (2 * self.weight(z) - 1)

    def normaliser(self) -> float:
        power = self.width**2 / 2
        return self.width * math.sqrt(math.pi) * math.gamma(power - 0.5) / math.gamma(power)


LOSSES = {"squares": _Squares(), "huber": _Huber(), "cauchy": _Cauchy()}


def robust_noise(residuals: np.ndarray, num_unknowns: int) -> float:
    """Estimate the noise from the median residual. The unknowns can cancel the smallest few."""
    sizes = np.sort(abs(residuals))[min(num_unknowns - 1, len(residuals) - 1) :]
    return float(np.median(sizes)) / 0.6745

"""Rank several models of the same measurements."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from . import tables
from .observations import flat
from .result import FitResult
from .summary import listed


@dataclasses.dataclass(frozen=True)
class ModelRank:
    """One row of a `Comparison`.

    Attributes:
        parameters: How many were free.
        chi_squared: That of the fit.
        aic: That of the fit.
        bic: That of the fit.
        delta_aic: Its excess over the best model's. Above 10, the model has no support.
        weight: Akaike's weight, the share of the evidence that is for this model.
        systematic: That of the fit.
    """

    parameters: int
    chi_squared: float
    aic: float
    bic: float
    delta_aic: float
    weight: float
    systematic: bool


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Comparison(Mapping[Any, ModelRank]):
    """A comparison maps names to ranks, the best first, and prints as a table."""

    _ranks: dict[Any, ModelRank]

    @property
    def best(self) -> Any:
        """The name of the model with the lowest AIC."""
        return next(iter(self))

    def __getitem__(self, name: Any) -> ModelRank:
        return self._ranks[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._ranks)

    def __len__(self) -> int:
        return len(self._ranks)

    def _summary(self) -> list[tables.TextOrTable]:
        heading = "model", "parameters", "chi-squared", "AIC", "delta AIC", "weight", "BIC", ""
        table: tables.Table = [heading]
        for name, rank in self.items():
            numbers = f"{rank.parameters} {rank.chi_squared:.4g} {rank.aic:.1f} "
            numbers += f"{rank.delta_aic:.1f} {rank.weight:.3f} {rank.bic:.1f}"
            table.append((str(name), *numbers.split(), "systematic residuals" * rank.systematic))
        if not self[self.best].systematic:
            return [table]
        wrong = listed([str(name) for name, rank in self.items() if rank.systematic])
        return [
            table,
            f"The residuals of {wrong} are not noise, so even the best model misses something. "
            "The AIC then overstates the evidence, and favours more parameters.",
        ]

    def __repr__(self) -> str:
        return tables.as_text(self._summary())

    def _repr_html_(self) -> str:
        return tables.as_html(self._summary())


def compare(results: Mapping[Any, FitResult]) -> Comparison:
    """Rank fits of different models to the same measurements, by Akaike's information criterion."""
    is_fits = isinstance(results, Mapping) and all(
        isinstance(r, FitResult) for r in results.values()
    )
    if not is_fits or not results:
        raise TypeError("compare takes a dictionary of what `fit` returns, by the models' names.")
    first, *_ = results
    data = {name: flat(result._analysis.record.observed) for name, result in results.items()}
    for name, own in data.items():
        if own.shape != data[first].shape or not np.allclose(own, data[first], 1e-6, 0, True):
            raise ValueError(
                f"{name!r} and {first!r} were fitted to different numbers, so their likelihoods "
                "cannot be compared. Fit the same `observed`, with the same transform."
            )
        if not results[name].converged:
            raise ValueError(f"The fit of {name!r} did not converge, so it cannot be ranked.")
    aics = np.array([result.aic for result in results.values()])
    excess = np.subtract(aics, aics.min(), where=aics > aics.min(), out=np.zeros_like(aics))
    weights = np.exp(-excess / 2) / np.exp(-excess / 2).sum()
    rows = zip(results.items(), excess.tolist(), weights.tolist(), strict=True)
    ranks = {
        name: ModelRank(len(r.names), r.chi_squared, r.aic, r.bic, delta, weight, r.systematic)
        for (name, r), delta, weight in rows
    }
    return Comparison(dict(sorted(ranks.items(), key=lambda item: item[1].aic)))

"""A fit as the plain data that `save` writes. Their meaning is fixed by the format's version."""

from typing import Any

import numpy as np

from .analysis import Record
from .intervals import Intervals
from .objective import Objective
from .observations import flat
from .result import FitResult
from .unknowns import Priors

_OUTCOME = {"converged": bool, "chi_squared": float, "steps": int}
_MINIMUM = "predicted", "slopes", "lower", "upper", "eps", "rises", "minima"


def result_parts(result: FitResult) -> dict[str, Any]:
    parts = {"params": result.params, "std": result.std, "fixed": result._fixed}
    parts |= {name: kind(getattr(result, name)) for name, kind in _OUTCOME.items()}
    if result._record is None:
        return parts
    record, objective = result._analysis.record, result._analysis.problem.objective
    return parts | {
        "observed": record.observed,
        "weights": objective.weights,
        "is_noise_known": objective.is_noise_known,
        "loss": objective.loss,
        "scale": objective.scale,
        "priors": objective.priors._asdict(),
        "minimum": {name: getattr(record, name) for name in _MINIMUM},
        "intervals": result._analysis.intervals._asdict(),
    }


def result_from(parts: dict[str, Any]) -> FitResult:
    outcome = [parts[name] for name in ("params", "std", *_OUTCOME)]
    if "minimum" not in parts:
        return FitResult(*outcome, _fixed=parts["fixed"])
    rows = np.flatnonzero(~np.isnan(observed := flat(parts["observed"])))
    noise = parts["weights"], Priors(**parts["priors"]), parts["scale"]
    objective = Objective(rows, observed[rows], *noise, parts["loss"], parts["is_noise_known"])
    record = Record(parts["observed"], objective, **parts["minimum"])
    result = FitResult(*outcome, _record=record, _fixed=parts["fixed"])
    result._analysis.intervals = Intervals(**parts["intervals"])
    return result

"""Judge which parameters the data determine."""

import enum

import numpy as np

from .uncertainty import Uncertainty
from .unknowns import Unknowns

_ENTANGLED = 100  # how much trading off against others must have widened an error


class ParameterVerdict(enum.IntEnum):
    """The judgement of whether the data determine one parameter."""

    DETERMINED = 0
    NOT_DETERMINED = 1
    ON_LOWER_BOUND = 2
    ON_UPPER_BOUND = 3


def judge(unknowns: Unknowns, uncertainty: Uncertainty) -> np.ndarray:
    """Return a `ParameterVerdict` for each unknown, where `unknowns` start at the minimum.

    An error larger than the value leaves a magnitude unknown. It does not condemn a signed
    number, which may be known well to be near 0, unless other parameters can stand in for it.
    """
    values, errors = unknowns.start, uncertainty.standard_errors()
    size = abs(values - np.where(unknowns.logarithmic, unknowns.origin, 0))
    is_magnitude = unknowns.logarithmic | (unknowns.lower >= 0)
    is_entangled = errors * uncertainty.free.sensitivities > _ENTANGLED * uncertainty.noise
    cases = [
        (errors >= unknowns.upper - unknowns.lower, ParameterVerdict.NOT_DETERMINED),
        (values <= unknowns.lower, ParameterVerdict.ON_LOWER_BOUND),
        (values >= unknowns.upper, ParameterVerdict.ON_UPPER_BOUND),
        ((errors > size) & (is_magnitude | is_entangled), ParameterVerdict.NOT_DETERMINED),
    ]
    return np.select([holds for holds, _ in cases], [verdict for _, verdict in cases])

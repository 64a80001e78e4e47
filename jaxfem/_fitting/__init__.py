"""Nonlinear least squares, and the uncertainty of its result.

`driver` flattens the parameters to `unknowns` and builds a `problem`. Either `trust_region` (SciPy)
or `descent` (Optax) minimises it, and `convergence` tests both. `uncertainty` and `verdicts` assess
the minimum for the `result`.
"""

from .driver import fit as fit
from .measurements import flatten as flatten
from .result import FitResult as FitResult

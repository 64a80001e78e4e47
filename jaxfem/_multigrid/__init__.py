"""Preconditioners: one multigrid hierarchy, its smoothers, and the direct solver under it."""

from .choice import choose_preconditioner as choose_preconditioner
from .choice import choose_shifted_inverse as choose_shifted_inverse
from .direct import Direct as Direct
from .mixed_precision import MixedPrecision as MixedPrecision
from .preconditioner import Preconditioner as Preconditioner
from .saddle import field_scales as field_scales

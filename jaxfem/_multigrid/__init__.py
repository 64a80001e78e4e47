"""Preconditioners: one multigrid hierarchy, its smoothers, and the direct solver under it."""

from .choice import choose_preconditioner
from .direct import Direct
from .multigrid import Multigrid
from .preconditioner import Preconditioner
from .saddle import cell_metrics, field_scales

__all__ = [
    "Direct",
    "Multigrid",
    "Preconditioner",
    "cell_metrics",
    "choose_preconditioner",
    "field_scales",
]

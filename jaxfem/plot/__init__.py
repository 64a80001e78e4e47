"""Draw Matplotlib figures. Each function draws on `ax`, or in a new figure, and returns axes."""

from ._fields import field as field
from ._fields import slice as slice
from ._fields import streamlines as streamlines
from ._fit import _named_axes as _named_axes
from ._fit import fit as fit
from ._mesh import mesh as mesh

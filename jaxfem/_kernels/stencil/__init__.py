"""Sums over the links from each cell of a periodic grid to its neighbours."""

from .primitive import reduce_links as reduce_links
from .slabs import Slabs as Slabs
from .stencil import Link as Link
from .stencil import links as links
from .stencil import reverse as reverse

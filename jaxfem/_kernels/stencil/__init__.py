"""The stencil kernel: a sum over the links from each cell of a periodic grid to its neighbours.

A `stencil` describes one sum, and `primitive` applies it with `xla`, `gpu` or `tpu`. On several
devices, `slabs` decomposes the grid and `halo` exchanges the faces.
"""

from .primitive import reduce_links as reduce_links
from .slabs import Slabs as Slabs
from .stencil import Link as Link
from .stencil import links as links
from .stencil import reverse as reverse

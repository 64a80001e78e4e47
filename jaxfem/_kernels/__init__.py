"""Fused kernels that know no physics, each with a plain XLA back end and faster ones.

`cell` applies finite element operators, `blocks` the solvers' sparse matrices, and `stencil` sums
over the neighbours on a grid. `unroll` turns point functions into a scalar `program`, and
`dispatch` picks the back end. GPU kernels are written against `thread_block`, which `lanes`
implements and `machine` launches. CPU kernels are written against `llvm`, and `cpu_call` runs them.
"""

from .blocks import block_products as block_products
from .cell.form import Along as Along
from .cell.form import Nodal as Nodal
from .cell.form import Per as Per
from .cell.primitive import Slot as Slot
from .cell.primitive import over_cells as over_cells
from .dispatch import Backend as Backend
from .dispatch import checked_backend as checked_backend
from .dispatch import default_backend as default_backend
from .dispatch import without_pallas as without_pallas
from .stencil import Link as Link
from .stencil import Slabs as Slabs
from .stencil import links as links
from .stencil import reduce_links as reduce_links
from .stencil import reverse as reverse

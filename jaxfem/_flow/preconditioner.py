"""Choose a flow's preconditioner by its size, its cells and the device."""

from typing import Literal, get_args

import jax
import numpy as np
from jaxtyping import Array

from .._mesh.mesh import Mesh
from .._solvers.direct import Direct
from .._solvers.solve import check_choice
from .._solvers.system import Preconditioner
from .._space.space import Space
from .._tracing import is_concrete
from .multigrid import FlowMultigrid
from .relaxation import Jacobi, Vanka

PreconditionerName = Literal["auto", "direct", "multigrid", "jacobi", "vanka"]

# By whether the device is a CPU, and then by dimension.
_LARGEST_DIRECT = {True: {2: 1_000_000, 3: 25_000}, False: {2: 50_000, 3: 10_000}}
_MOST_PATCH_ENTRIES = {True: 1.5e8, False: 1e9}
_STRETCHED = 8


def _may_be_stretched(mesh: Mesh) -> bool:
    if not is_concrete(mesh):
        return True
    ends = mesh.degree * (mesh.degree + 1) ** np.arange(mesh.dim)
    nodes = np.asarray(mesh.nodes)
    edges = np.linalg.norm(nodes[:, ends] - nodes[:, :1], axis=2)
    return bool((edges.max(1) > _STRETCHED * edges.min(1)).any())


def choose_preconditioner(
    name: PreconditionerName, spaces: tuple[Space, ...], density: Array
) -> Preconditioner:
    check_choice("preconditioner", name, get_args(PreconditionerName))
    mesh, on_cpu = spaces[0].mesh, jax.default_backend() == "cpu"
    small = sum(space.size for space in spaces) <= _LARGEST_DIRECT[on_cpu][mesh.dim]
    if name == "direct" or (name == "auto" and small):
        return Direct(spaces)
    creeping = is_concrete(density) and not np.asarray(density).any()
    per_cell = sum(np.prod(space.local_shape[1:]) for space in spaces)
    fits = mesh.num_cells * int(per_cell) ** 2 <= _MOST_PATCH_ENTRIES[on_cpu]
    patches = name == "vanka" or (name != "jacobi" and fits and _may_be_stretched(mesh))
    return FlowMultigrid(spaces, Vanka(spaces) if patches else Jacobi(spaces, creeping))

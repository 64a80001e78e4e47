"""Choose a flow's preconditioner by its size, its cells and the device."""

from typing import Literal, get_args

import jax
import numpy as np
from jaxtyping import Array

from .._checks import check_choice
from .._mesh.mesh import Mesh
from .._solvers.direct import Direct
from .._solvers.system import Preconditioner
from .._space.space import Space
from .._tracing import is_concrete
from .multigrid import FlowMultigrid
from .relaxation import Jacobi, Vanka

PreconditionerName = Literal["auto", "direct", "multigrid", "jacobi", "vanka"]

# By whether the flow is on one CPU device, and then by dimension.
_LARGEST_DIRECT = {True: {2: 1_000_000, 3: 25_000}, False: {2: 50_000, 3: 10_000}}
_MOST_PATCH_ENTRIES = {True: 1.5e8, False: 1e9}
_STRETCHED, _MUCH_STRETCHED = 1.8, 8


def _largest_aspect_ratio(mesh: Mesh) -> float:
    if not is_concrete(mesh):
        return np.inf
    ends = mesh.degree * (mesh.degree + 1) ** np.arange(mesh.dim)
    nodes = np.asarray(mesh.nodes)
    edges = np.linalg.norm(nodes[:, ends] - nodes[:, :1], axis=2)
    return float((edges.max(1) / edges.min(1)).max())


def choose_preconditioner(
    name: PreconditionerName, mesh: Mesh, spaces: tuple[Space, ...], density: Array
) -> Preconditioner:
    check_choice("preconditioner", name, get_args(PreconditionerName))
    on_cpu, count = jax.default_backend() == "cpu", spaces[0]._devices.count
    small = sum(space.size for space in spaces) <= _LARGEST_DIRECT[on_cpu and count == 1][mesh.dim]
    if name == "direct" or (name == "auto" and small):
        return Direct(spaces)
    creeping = is_concrete(density) and not np.asarray(density).any()
    per_cell = sum(np.prod(space.local_shape[1:]) for space in spaces)
    fits = mesh.num_cells * int(per_cell) ** 2 <= _MOST_PATCH_ENTRIES[on_cpu] * count
    aspect_ratio = _largest_aspect_ratio(mesh)
    if name == "vanka" or (name != "jacobi" and fits and aspect_ratio > _MUCH_STRETCHED):
        return FlowMultigrid(spaces, Vanka(spaces))
    return FlowMultigrid(spaces, Jacobi(spaces, creeping, aspect_ratio > _STRETCHED))

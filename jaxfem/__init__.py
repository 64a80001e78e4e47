"""Differentiable, matrix-free, high-order finite elements in JAX."""

from ._basis.contraction import TensorBasis as TensorBasis
from ._basis.contraction import contract as contract
from ._mesh.cylinder import cylinder_channel as cylinder_channel
from ._mesh.generators import box as box
from ._mesh.mesh import Mesh as Mesh
from ._mesh.probes import Probes as Probes
from ._ranges import parameter as parameter
from ._rheology import Carreau as Carreau
from ._rheology import CarreauYasuda as CarreauYasuda
from ._rheology import Newtonian as Newtonian
from ._rheology import ViscosityLaw as ViscosityLaw

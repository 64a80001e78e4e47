"""Differentiable, matrix-free, high-order finite elements in JAX."""

from . import transport as transport
from ._basis.contraction import TensorBasis as TensorBasis
from ._basis.contraction import contract as contract
from ._fitting.fit import FitResult as FitResult
from ._fitting.fit import fit as fit
from ._io.measurements import Measurements as Measurements
from ._io.measurements import read_probes as read_probes
from ._io.meshes import read_mesh as read_mesh
from ._mesh.cylinder import cylinder_channel as cylinder_channel
from ._mesh.generators import box as box
from ._mesh.mesh import Mesh as Mesh
from ._mesh.probes import Probes as Probes
from ._ranges import parameter as parameter
from ._rheology import Carreau as Carreau
from ._rheology import CarreauYasuda as CarreauYasuda
from ._rheology import Newtonian as Newtonian
from ._rheology import ViscosityLaw as ViscosityLaw
from ._kernels.dispatch import default_backend as default_backend
from ._operators.coefficients import Field as Field
from ._operators.coefficients import PerCell as PerCell
from ._operators.coefficients import PerPoint as PerPoint
from ._operators.helmholtz import Helmholtz as Helmholtz
from ._operators.helmholtz import StressHelmholtz as StressHelmholtz
from ._operators.operator import Operator as Operator
from ._space.space import Space as Space

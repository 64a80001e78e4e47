"""Operators from point functions, their constraints, and their matrices.

An `operator` binds its parameters into a `weak_form`, which `sampling` feeds to the cell kernel.
`dataflow` reads a point function's trace, from which `picard` makes safer linearisations.
`dirichlet` conditions become `prescribed` values and then `constraints`, with their `reactions`.
"""

from .block_csr import BlockCSR as BlockCSR
from .block_csr import block_pattern as block_pattern
from .burgers import Burgers as Burgers
from .coefficients import Field as Field
from .coefficients import FieldValue as FieldValue
from .coefficients import PerCell as PerCell
from .coefficients import PerPoint as PerPoint
from .coefficients import PerRow as PerRow
from .coefficients import Sampled as Sampled
from .coefficients import is_varying as is_varying
from .coefficients import scalar_at as scalar_at
from .constraints import Constraints as Constraints
from .constraints import NullSpace as NullSpace
from .dataflow import Dataflow as Dataflow
from .dirichlet import Conditions as Conditions
from .dirichlet import Dirichlet as Dirichlet
from .dirichlet import Normal as Normal
from .dirichlet import Tangential as Tangential
from .dirichlet import free_components as free_components
from .dirichlet import is_clamped as is_clamped
from .dirichlet import parse_dirichlet as parse_dirichlet
from .elements import assemble_on_host as assemble_on_host
from .elements import cell_support as cell_support
from .elements import element_matrices as element_matrices
from .elements import flat_unknowns as flat_unknowns
from .elements import numbering_support as numbering_support
from .elements import paired_cells as paired_cells
from .elements import paired_matrices as paired_matrices
from .elements import paired_unknowns as paired_unknowns
from .field_keys import FieldKeys as FieldKeys
from .helmholtz import Helmholtz as Helmholtz
from .helmholtz import StressHelmholtz as StressHelmholtz
from .operator import AbstractOperator as AbstractOperator
from .operator import Operator as Operator
from .operator import is_small as is_small
from .operator import likely_fault as likely_fault
from .picard import Lagging as Lagging
from .picard import Nonlinearity as Nonlinearity
from .picard import damped as damped
from .picard import is_rough as is_rough
from .picard import undamped as undamped
from .prescribed import Prescribed as Prescribed
from .prescribed import crossing as crossing
from .prescribed import prescribe as prescribe
from .reactions import faces_touching as faces_touching
from .reactions import flux_through as flux_through
from .reactions import reaction as reaction
from .regions import PerRegion as PerRegion
from .regions import on_cells as on_cells
from .regions import scalar_coefficient as scalar_coefficient
from .transfer import moved as moved
from .weak_form import Fields as Fields
from .weak_form import Integrand as Integrand
from .weak_form import Term as Term
from .weak_form import Values as Values
from .weak_form import WeakForm as WeakForm
from .weak_form import embedded as embedded
from .weak_form import flatten as flatten
from .weak_form import unflatten as unflatten

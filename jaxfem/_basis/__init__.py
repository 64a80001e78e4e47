"""One-dimensional bases and quadrature, and sum factorisation."""

from .contraction import TensorBasis as TensorBasis
from .contraction import contract as contract
from .contraction import contract_all as contract_all
from .contraction import dot as dot
from .contraction import is_identity as is_identity
from .contraction import tables as tables
from .contraction import working_dtype as working_dtype
from .polynomials import Quadrature as Quadrature
from .polynomials import Rule as Rule
from .polynomials import checked_degree as checked_degree
from .polynomials import gauss as gauss
from .polynomials import lagrange as lagrange
from .polynomials import lagrange_slopes as lagrange_slopes
from .polynomials import lattice as lattice
from .polynomials import lobatto as lobatto
from .polynomials import nodes as nodes
from .polynomials import select_rule as select_rule
from .polynomials import tensor_values as tensor_values

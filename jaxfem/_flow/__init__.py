"""Incompressible flow of generalised Newtonian fluids, as a client of the general solver.

A `flow` holds the operator of the `equations`, the `conditions`, `walls` and `heat`. For each
solve, `setup` puts the law in, and `problem` adds what is known of fluids: the `dirichlet`
values, the `null_space`, the `min_rate` and the `temperatures`. The `solution` gives the results.
"""

from .conditions import FlowRate as FlowRate
from .conditions import NoSlip as NoSlip
from .conditions import Pressure as Pressure
from .conditions import Slip as Slip
from .conditions import Traction as Traction
from .conditions import Velocity as Velocity
from .flow import Flow as Flow
from .heat import Cooling as Cooling
from .heat import Heat as Heat
from .heat import HeatFlux as HeatFlux
from .heat import Temperature as Temperature
from .solution import FlowSolution as FlowSolution
from .stored import solution_from as solution_from
from .stored import solution_parts as solution_parts
from .walls import Rotating as Rotating
from .walls import WallSlip as WallSlip

"""Finite element spaces: their unknowns, and how cells share them.

A `space` has a `nodal` basis if it is continuous, and else a `modal` one. The first gathers through
a `lookup` table, and ties hanging nodes by a `sparse` map. `surface` and `section` work on its
boundaries.
"""

from .lookup import Lookup as Lookup
from .modal import cell_frames as cell_frames
from .modal import modal_value as modal_value
from .modal import mode_orders as mode_orders
from .section import Section as Section
from .section import rim_weights as rim_weights
from .space import Space as Space
from .space import multipliers as multipliers
from .sparse import SparseMap as SparseMap
from .stored import by_cell as by_cell
from .stored import from_cells as from_cells
from .stored import space_from as space_from
from .stored import space_parts as space_parts
from .surface import CORNER as CORNER
from .surface import NormalMoments as NormalMoments
from .surface import face_geometry as face_geometry
from .surface import face_normals as face_normals
from .surface import faceting as faceting
from .surface import is_bent as is_bent
from .surface import mean_normals as mean_normals
from .surface import normal_weights as normal_weights
from .surface import periodic_shifts as periodic_shifts
from .surface import wall_normals as wall_normals

"""Species that diffuse, migrate and are carried by a flow on a staggered grid."""

from ._continuity import LINKS as LINKS
from ._continuity import continuity as continuity
from ._grid import Grid as Grid
from ._species import FixedDensity as FixedDensity
from ._species import FixedFlux as FixedFlux
from ._species import Species as Species
from ._transport import Transport as Transport

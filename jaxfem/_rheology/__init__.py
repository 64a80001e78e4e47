"""Viscosity as a function of the shear rate."""

from .law import ViscosityLaw as ViscosityLaw
from .law import checked_law as checked_law
from .law import min_rate_share as min_rate_share
from .models import Carreau as Carreau
from .models import CarreauYasuda as CarreauYasuda
from .models import Cross as Cross
from .models import HerschelBulkley as HerschelBulkley
from .models import Newtonian as Newtonian
from .models import PowerLaw as PowerLaw
from .temperature import TemperatureShift as TemperatureShift

"""Units as people write them, and their sizes in SI."""

import re
from typing import NamedTuple

# No factor converts these, but in a heading they are units all the same.
_UNSCALED = re.compile(r"(px|pix|pixels?)(frame|dt|s)?|m?mframe|rpm|cst|mm2s")


class Units(NamedTuple):
    """The units of one kind of quantity, by their `_spelling`."""

    sizes: dict[str, float]
    examples: str

    def __or__(self, other: "Units") -> "Units":
        return Units(self.sizes | other.sizes, f"{self.examples}, {other.examples}")

    def knows(self, unit: str) -> bool:
        return _spelling(unit) in self.sizes

    def is_si(self, unit: str) -> bool:
        return self.sizes.get(_spelling(unit)) == 1

    def recognises(self, unit: str) -> bool:
        return self.knows(unit) or bool(_UNSCALED.fullmatch(_spelling(unit)))

    def size(self, unit: str, what: str) -> float:
        """The factor to SI. `what` names the column, for errors."""
        if not self.knows(unit):
            remedy = "Calibrate it to" if _spelling(unit).startswith(("px", "pix")) else "Use"
            raise ValueError(f"{what} has the unit {unit!r}. {remedy} one of {self.examples}.")
        spelling = _spelling(unit)
        if spelling == "mpa" and "MPa" in unit:
            return 1e6
        # Megapascal seconds are so rare that only their exact spelling raises a doubt.
        if (spelling == "mpa" and "mPa" not in unit) or (spelling == "mpas" and "MPa" in unit):
            raise ValueError(
                f"{what} has the unit {unit!r}, which could mean milli or mega. "
                "Write mPa for milli, or convert it to Pa."
            )
        return self.sizes[spelling]


def _spelling(unit: str) -> str:
    """One spelling for m/s, [m s^-1], m_per_sec and so on."""
    text = unit.lower().replace("μ", "u").replace("per", "")
    text = re.sub(r"(?<=pa)[^\x00-\x7f]+", "", text)  # a dot of any kind, in any code page
    text = re.sub(r"[][(){}\s._*^/·⋅]", "", text)
    return re.sub(r"sec(ond)?s?", "s", text).removesuffix("-1").replace("-", "")


_METRES = {"m": 1.0, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "in": 0.0254, "ft": 0.3048}
_PASCALS = {"pa": 1.0, "mpa": 1e-3, "hpa": 1e2, "kpa": 1e3, "nm2": 1.0, "bar": 1e5, "mbar": 1e2}
_PASCALS |= {"psi": 6894.757293168362, "mmhg": 133.322387415, "mmh2o": 9.80665, "cmh2o": 98.0665}
_PASCALS |= {"atm": 101325.0, "dyncm2": 0.1, "dynecm2": 0.1, "dynescm2": 0.1, "dcm2": 0.1}
_POISES = {"p": 0.1, "poise": 0.1, "cp": 1e-3, "cps": 1e-3, "centipoise": 1e-3}

LENGTH = Units(_METRES, "m, cm, mm, µm")
SPEED = Units({f"{name}s": size for name, size in _METRES.items()}, "m/s, cm/s, mm/s, µm/s")
PRESSURE = Units(_PASCALS, "Pa, kPa, bar, dyn/cm²")
RATE = Units({"1s": 1.0, "s": 1.0, "s1": 1.0}, "1/s, s^-1")
VISCOSITY = Units({"pas": 1.0, "mpas": 1e-3, "kpas": 1e3, "nsm2": 1.0} | _POISES, "Pa·s, mPa·s, cP")
NO_UNITS = Units({"": 1.0, "1": 1.0}, "[-], [1]")

"""Place Abaqus's nodes by their own coordinates, a *SYSTEM, and their *INSTANCE."""

import numpy as np
import scipy

from .abaqus_keywords import Keyword


def cartesian(x: np.ndarray, system: str) -> np.ndarray:
    """Convert rectangular, cylindrical or spherical coordinates, with angles in degrees."""
    if system == "R":
        return x
    if system not in ("C", "S"):
        raise ValueError(f"Its *NODE has SYSTEM={system}, which is none of R, C and S.")
    radius, around, up = x[:, 0], np.radians(x[:, 1]), np.radians(x[:, 2])
    radius, z = (radius, x[:, 2]) if system == "C" else (radius * np.cos(up), radius * np.sin(up))
    return np.stack([radius * np.cos(around), radius * np.sin(around), z], 1)


def from_system(x: np.ndarray, system: Keyword | None) -> np.ndarray:
    """Map from a *SYSTEM, given by its origin and perhaps points on its x axis and xy plane."""
    if system is None or not system.lines:
        return x
    (origin, on_axis), *more = system.reals(6).reshape(-1, 2, 3)
    if len(next(system.rows())) <= 3:
        return origin + x
    first = on_axis - origin
    normal = np.cross(first, more[0][0] - origin) if more else np.array([0.0, 0, 1])
    second = np.cross(normal, first)
    axes = np.array([np.cross(second, normal), second, normal])
    return origin + x @ _unit(axes, "*SYSTEM")


def placed(x: np.ndarray, instance: Keyword) -> np.ndarray:
    """Apply an *INSTANCE's translation, then its rotation about an axis through two points."""
    for line, row in zip(instance.rows(), instance.reals(7), strict=True):
        if len(line) <= 3:
            x = x + row[:3]
        elif row[6]:
            vector = np.radians(row[6]) * _unit(row[3:6] - row[:3], "*INSTANCE")
            x = row[:3] + scipy.spatial.transform.Rotation.from_rotvec(vector).apply(x - row[:3])
    return x


def _unit(vectors: np.ndarray, keyword: str) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    if not lengths.all():
        raise ValueError(f"The points of its {keyword} define no axis.")
    return vectors / lengths

"""Make axes, legends and colour bars. Matplotlib is imported when the first figure is drawn."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:
    Axes = Any

# Users' names are text, even with a $ in them.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def new_axes(size: tuple[float, float], name: str | None = None, **options: Any) -> Axes:
    """Return the axes of a new figure, which replaces an earlier one of the same `name`."""
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError("Figures need Matplotlib: pip install 'jaxfem[plot]'.") from error
    if name is not None:
        plt.close(name)
    return plt.figure(name, size, layout="compressed").add_subplot(**options)


def plane_axes(ax: Axes | None, x: np.ndarray, labels: Sequence[str] = "xy") -> Axes:
    """Return axes of equal scales: `ax`, or new ones shaped like the points `x` (..., 2)."""
    if ax is None:
        spans = np.ptp(x.reshape(-1, 2), axis=0)
        width, height = spans / max(spans / (7, 4))
        ax = new_axes((width + 2, max(height, 0.8) + 0.9))
    if ax.name == "3d":
        raise ValueError("ax must be 2D axes for this figure, not 3D ones.")
    ax.set(aspect="equal", xlabel=labels[0], ylabel=labels[1])
    return ax


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[str], **options: Any) -> None:
    # Given directly, a name that starts with an underscore would be left out.
    texts = ax.legend(handles, ["-"] * len(names), frameon=False, **options).get_texts()
    for text, name in zip(texts, names, strict=True):
        text.set(text=name, **PLAIN_TEXT)


def right_margin(ax: Any) -> Any:
    """Return a transform with x in inches right of the axes, and y in shares of their height."""
    from matplotlib.transforms import ScaledTranslation, blended_transform_factory

    inches = ax.figure.dpi_scale_trans + ScaledTranslation(1, 0, ax.transAxes)
    return blended_transform_factory(inches, ax.transAxes)


def colour_bar(ax: Axes, artist: Any, label: str) -> None:
    place = ax.inset_axes((0.1, 0, 0.12, 1), transform=right_margin(ax))
    ax.figure.colorbar(artist, cax=place).set_label(label, **PLAIN_TEXT)


def add_curves(ax: Axes, curves: np.ndarray, **style: Any) -> Any:
    """Draw many curves as one line with gaps, which is much faster than a line for each."""
    joined = np.pad(curves, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)
    return ax.plot(*joined.reshape(-1, curves.shape[-1]).T, **style)[0]

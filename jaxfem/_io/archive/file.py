"""The container: a ZIP file with a manifest in JSON, and arrays in NumPy's format."""

import io
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ..errors import FilePath, naming
from ..staging import staged
from .tree import Decoder, Encoder, Unloadable

VERSION = 1
_MANIFEST = "jaxfem.json"
# What a changed byte can cause, in the container or in what is built from it.
_DAMAGE = zipfile.BadZipFile, ValueError, LookupError, TypeError, AttributeError, RuntimeError
_DAMAGE += EOFError, OSError, MemoryError


def save(path: FilePath, value: Any) -> None:
    """Write a law, fit, mesh, field or solution, or any pytree of these and of arrays.

    The file holds data and never code. It replaces an earlier one only once it is complete. With
    several processes, all must call this.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError("The order is save(path, value): the file's name comes first.")
    encoder = Encoder()
    tree = encoder(value)
    if isinstance(tree, dict) and tree["type"] == "code":
        raise TypeError("A function cannot be saved, since a file holds no code.")
    if jax.process_index():
        return
    with staged(Path(path)) as draft, open(draft, "wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            manifest = json.dumps({"version": VERSION, "value": tree})
            archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest)
            for number, array in enumerate(encoder.arrays):
                with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
        file.flush()
        os.fsync(file.fileno())


def load(path: FilePath, like: Any = None) -> Any:
    """Read what `save` wrote. No code from the file runs.

    Your own classes and functions come from `like`, a value of the same structure whose numbers do
    not matter. For a fit, its `initial` will do, and for a flow's solution, its law.
    """
    with open(path, "rb") as file, naming(path):
        try:
            return _read(zipfile.ZipFile(file), like)
        except Unloadable as error:
            raise ValueError(error) from None
        except _DAMAGE as error:
            cause = f"{type(error).__name__}: {error}"
            raise ValueError(
                f"It is damaged, or `jaxfem.save` did not write it ({cause})."
            ) from None


def _read(archive: zipfile.ZipFile, like: Any) -> Any:
    manifest = json.loads(archive.read(_MANIFEST))
    if manifest["version"] > VERSION:
        raise Unloadable(
            f"Its format has version {manifest['version']}, which is newer than this jaxfem's "
            f"{VERSION}. Upgrade jaxfem."
        )
    # Reading a member whole checks its CRC.
    array = lambda number: np.load(io.BytesIO(archive.read(f"{number}.npy")), allow_pickle=False)
    return Decoder(array, like)(manifest["value"], like)

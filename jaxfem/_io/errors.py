"""Say which file an error is about."""

import contextlib
import os
from collections.abc import Iterator

FilePath = str | os.PathLike[str]


@contextlib.contextmanager
def naming(path: FilePath) -> Iterator[None]:
    """Prefix each ValueError raised inside with a file's path, or an argument's name."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None

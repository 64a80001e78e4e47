"""Say which file an error is about."""

import contextlib
import os
from collections.abc import Iterator

FilePath = str | os.PathLike[str]


@contextlib.contextmanager
def naming(path: FilePath) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None

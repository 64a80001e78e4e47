"""How users group an operator's fields: as one array, a tuple or a dictionary by name."""

import dataclasses
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class FieldKeys:
    """Converts between a user's grouping and a tuple with one entry for each space."""

    keys: tuple[Any, ...] | None  # names or places; None for a single space

    @classmethod
    def of(cls, space: Any) -> "FieldKeys":
        """Return the grouping of a space, or of a sequence or a dictionary of them."""
        if isinstance(space, Mapping):
            if not space or not all(isinstance(name, str) for name in space):
                raise TypeError(
                    f"The names of fields must be one or more strings, not {list(space)}."
                )
            return cls(tuple(space))
        return cls(tuple(range(len(space))) if isinstance(space, Sequence) else None)

    @property
    def are_names(self) -> bool:
        return bool(self.keys) and isinstance(self.keys[0], str)

    @property
    def choices(self) -> str:
        return ", ".join(map(repr, self.keys or ()))

    def labels(self, subject: str) -> list[str]:
        """Return what messages call each field's part of `subject`."""
        return [subject] if self.keys is None else [f"{subject}[{key!r}]" for key in self.keys]

    def split(self, value: Any, subject: str) -> tuple[Any, ...]:
        """Return each space's part of `value`, with None for a name that is missing."""
        if self.keys is None:
            if isinstance(value, Mapping):
                raise TypeError(f"{subject} is a dictionary, but the operator has a single space.")
            return (value,)
        if not self.are_names:
            if not isinstance(value, tuple | list) or len(value) != len(self.keys):
                raise ValueError(
                    f"{subject} must be a tuple of {len(self.keys)}, one for each space."
                )
            return tuple(value)
        if not isinstance(value, Mapping):
            raise TypeError(
                f"{subject} must be a dictionary by field, not {reprlib.repr(value)}. The fields "
                f"are: {self.choices}."
            )
        if unknown := [name for name in value if name not in self.keys]:
            raise ValueError(
                f"{subject} has the unknown field {unknown[0]!r}. The fields are: {self.choices}."
            )
        return tuple(map(value.get, self.keys))

    def join(self, parts: Sequence[Any]) -> Any:
        """Group one part for each space as the user does."""
        if self.keys is None:
            return parts[0]
        return dict(zip(self.keys, parts, strict=True)) if self.are_names else tuple(parts)

    def by_name(self, parts: Sequence[Any]) -> dict[str, Any]:
        """Name the parts for files and figures: by key, or "value" if there is only a space."""
        return dict(zip(map(str, self.keys or ["value"]), parts, strict=True))

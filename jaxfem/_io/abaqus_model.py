"""Collect the nodes, elements, sets and surfaces of an Abaqus model and of its instances."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from .._mesh import Element
from .abaqus_elements import elements
from .abaqus_keywords import Keyword
from .abaqus_placement import cartesian, from_system
from .text import numbers

# A member of a set is one integer, made of its instance, its own number and, in a surface, a face.
LABELS, SIDES = 2**32, 8
FREE_FACES, WHOLE = 0, 7

_GENERATORS = {"NGEN", "NFILL", "NCOPY", "NMAP", "ELGEN", "ELCOPY", "IMPORT"}
_GENERATORS |= {"SYMMETRICMODELGENERATION"}
_COMBINE = {"UNION": np.union1d, "INTERSECTION": np.intersect1d, "DIFFERENCE": np.setdiff1d}
_NONE = np.zeros(0, int)


@dataclasses.dataclass
class Scope:
    """A scope holds what one instance defines, or what the model does outside all instances."""

    name: str = ""
    index: int = 0
    instance: Keyword | None = None
    instances: dict[str, "Scope"] = dataclasses.field(default_factory=dict)
    tags: list[np.ndarray] = dataclasses.field(default_factory=list)
    points: list[np.ndarray] = dataclasses.field(default_factory=list)
    elements: list[tuple[Element, np.ndarray]] = dataclasses.field(default_factory=list)
    # By kind and by name in capitals: the name as first written, and the members
    sets: dict[tuple[str, str], tuple[str, np.ndarray]] = dataclasses.field(default_factory=dict)
    # The keys of the sets that Abaqus/CAE made for its own use, and that have no section
    internal: set[tuple[str, str]] = dataclasses.field(default_factory=set)
    system: Keyword | None = None

    def read(self, keyword: Keyword) -> None:
        name, options, base = keyword.name, keyword.options, self.index * LABELS
        if name in _GENERATORS:
            raise ValueError(
                f"It makes nodes or elements by *{name}, which cannot be read. Import it in "
                "Abaqus/CAE and write it again, so that all of them are listed."
            )
        if name == "SYSTEM":
            self.system = keyword
        elif name == "NODE":
            rows = keyword.reals(4)
            x = cartesian(rows[:, 1:], options.get("SYSTEM", "R").upper())
            self.tags.append(base + rows[:, 0].astype(int))
            self.points.append(from_system(x, self.system))
            self._add("NSET", options.get("NSET"), self.tags[-1])
        elif name == "ELEMENT" and keyword.lines:
            element, rows = elements(keyword)
            self.elements.append((element, base + rows))
            self._add("ELSET", options.get("ELSET"), base + rows[:, 0])
        elif name in ("NSET", "ELSET"):
            owner = self._instance(options["INSTANCE"]) if "INSTANCE" in options else self
            self._add(name, keyword.option(name), owner._members(keyword))
            if "INTERNAL" in options:
                self.internal.add((name, options[name].upper()))
        elif name.endswith("SECTION"):
            self.internal.discard(("ELSET", options.get("ELSET", "").upper()))
        elif name == "SURFACE":
            self._read_surface(keyword)

    def _add(self, kind: str, name: str | None, members: np.ndarray) -> None:
        if name:
            name, earlier = self.sets.get(key := (kind, name.upper()), (name, _NONE))
            self.sets[key] = name, np.r_[earlier, members]

    def _instance(self, name: str) -> "Scope":
        if name.upper() not in self.instances:
            raise ValueError(f"It refers to the instance {name}, but does not define it.")
        return self.instances[name.upper()]

    def _find(self, kind: str, word: str) -> np.ndarray:
        """Return the members that a number or a set's name stands for, as in `instance.set`."""
        if word.isdigit():
            return np.array([self.index * LABELS + int(word)])
        if (kind, word.upper()) in self.sets:
            return self.sets[kind, word.upper()][1]
        first, dot, rest = word.partition(".")
        if dot and first.upper() in self.instances:
            return self._instance(first)._find(kind, rest)
        if dot and self.instances:  # the assembly's own name may come first
            return self._find(kind, rest)
        raise ValueError(f"It refers to {word}, but no *{kind} of that name comes before.")

    def _members(self, keyword: Keyword) -> np.ndarray:
        kind = keyword.name
        if kind == "NSET" and "ELSET" in keyword.options:
            chosen = self._find("ELSET", keyword.option("ELSET"))
            tables = [rows for own in (self, *self.instances.values()) for _, rows in own.elements]
            found = [rows[np.isin(rows[:, 0], chosen), 1:].ravel() for rows in tables]
        elif "GENERATE" in keyword.options:
            defined = self.tags if kind == "NSET" else [rows[:, 0] for _, rows in self.elements]
            found = list(self._generated(keyword, np.concatenate([_NONE, *defined])))
        else:
            found = [self._find(kind, word) for row in keyword.rows() for word in row if word]
        return np.concatenate([_NONE, *found])

    def _generated(self, keyword: Keyword, defined: np.ndarray) -> Iterator[np.ndarray]:
        for row in keyword.rows():
            first, last, step = numbers([*row, "1", "0"][:3], int, f"*{keyword.name}, GENERATE")
            if step < 1 or last < first:
                raise ValueError(f"Its *{keyword.name} cannot GENERATE from {', '.join(row)}.")
            if last - first < 10**7 * step:
                yield self.index * LABELS + np.arange(first, last + 1, step)
            else:  # an upper end that stands for all
                own = defined % LABELS
                yield defined[(own >= first) & (own <= last) & ((own - first) % step == 0)]

    def _read_surface(self, keyword: Keyword) -> None:
        name, kind = keyword.option("NAME"), keyword.options.get("TYPE", "ELEMENT").upper()
        words = [word for row in keyword.rows() for word in row if word]
        if "CROP" in keyword.options:
            raise ValueError(f"Its *SURFACE {name} uses CROP. Give it by its elements' faces.")
        if "COMBINE" in keyword.options:
            of_nodes = ("NODES", words[0].upper()) in self.sets
            parts = [self._find(kind := "NODES" if of_nodes else "SURFACE", w) for w in words]
            combine = _COMBINE[keyword.options["COMBINE"].upper() or "UNION"]
            self._add(kind, name, functools.reduce(combine, parts))
        elif kind == "NODE":
            parts = [self._find("NSET", row[0]) for row in keyword.rows()]
            self._add("NODES", name, np.concatenate([_NONE, *parts]))
        elif kind == "ELEMENT":  # the other types are shapes of their own, without elements
            parts = [self._find("ELSET", r[0]) * SIDES + _side(*r[1:2]) for r in keyword.rows()]
            self._add("SURFACE", name, np.concatenate([_NONE, *parts]))


def _side(word: str = "") -> int:
    word = word.upper()
    if word in ("", "EDGE"):
        return FREE_FACES
    if word in ("SPOS", "SNEG", "INTERIOR", "END1", "END2"):
        return WHOLE
    if len(word) == 2 and word[0] in "SE" and word[1] in "123456":
        return int(word[1])
    raise ValueError(f"One of its *SURFACE lines has the face {word}, which is none of S1 to S6.")


def read_model(keywords: list[Keyword]) -> Scope:
    """Return the model's scope, in which each instance has read its part's keywords anew."""
    model, parts = Scope(), dict[str, list[Keyword]]()
    scope, part, unclosed = model, None, []
    for keyword in keywords:
        if keyword.name in ("PART", "ASSEMBLY", "INSTANCE"):
            unclosed.append(keyword.name)
        elif unclosed and keyword.name == f"END{unclosed[-1]}":
            unclosed.pop()
            scope, part = model, None
        if keyword.name == "PART":
            part = parts[keyword.option("NAME").upper()] = []
        elif part is not None:
            part.append(keyword)
        elif keyword.name == "INSTANCE":
            name, source = keyword.option("NAME"), keyword.option("PART")
            if source.upper() not in parts or name.upper() in model.instances:
                raise ValueError(f"Its instance {name} comes twice, or before its part {source}.")
            scope = model.instances[name.upper()] = Scope(name, 1 + len(model.instances), keyword)
            for own in parts[source.upper()]:
                scope.read(own)
        else:
            scope.read(keyword)
    if unclosed:
        raise ValueError(f"It is truncated: its *{unclosed[-1]} has no *END {unclosed[-1]}.")
    if parts and not model.instances:
        if len(parts) > 1:
            raise ValueError("It has several parts, but no *INSTANCE that places them.")
        end = [keyword.name for keyword in keywords].index("ENDPART")
        return read_model([*parts.popitem()[1], *keywords[end + 1 :]])
    return model

"""Pairs the cells of any table with the ids of videos.

An exact match wins. After that one side may lack the file ending, and then its leading folders.
"""

import functools
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from yt8m_grain.errors import DataError
from yt8m_grain.tables.delimited import RUINED

_FILE_ENDING = re.compile(rb"\.([a-z][a-z0-9]{0,4}|3gp)$", re.IGNORECASE)
# Names without these characters can only match exactly.
PATH_MARKS = re.compile(rb"[./\\]")
_BLANKS = (b"n/a", b"#n/a")  # These are no file `a` in a folder `n`.
# How far each change takes a name from what was written.
_BACKSLASHES, _ENDING, _FOLDER = 1, 2, 8
_LEADING_ZEROS = re.compile(rb"(?<!\d)0+(?=\d)")
_PUNCTUATION = b" -_'\""
_SAMPLED_IDS = 2**16
# Among many ids of other videos, this share may resemble one of ours by chance.
_CHANCE_OF_LIKENESS = 0.1


class _Form(NamedTuple):
    """What is left of a name."""

    text: bytes
    lacks_folders: bool
    lacks_ending: bool


class Closest(NamedTuple):
    distance: float
    names: list[bytes]


def _forms(name: bytes) -> Iterator[tuple[_Form, int]]:
    """Each form of a name, with its distance from the name."""
    path = name.replace(b"\\", b"/")
    parts = [path] if path.lower() in _BLANKS else path.split(b"/")
    for dropped in range(len(parts)):
        text = b"/".join(parts[dropped:])
        distance = _BACKSLASHES * (path != name) + _FOLDER * dropped
        yield _Form(text, dropped > 0, False), distance
        stem = _FILE_ENDING.sub(b"", text)
        if stem != text:
            yield _Form(stem, dropped > 0, True), distance + _ENDING


def _offer(closest: dict, key: object, distance: float, name: bytes) -> None:
    """Keeps `name` under `key`, unless a closer name is there."""
    if key not in closest or distance < closest[key].distance:
        closest[key] = Closest(distance, [name])
    elif distance == closest[key].distance:
        closest[key].names.append(name)


class Names:
    """Ids or cells, among which those that are closest to another name can be found."""

    def __init__(self, names: Iterable[bytes]) -> None:
        self._names = dict.fromkeys(names)

    @functools.cached_property
    def _by_form(self) -> dict[_Form, Closest]:
        found: dict[_Form, Closest] = {}
        for name in filter(PATH_MARKS.search, self._names):
            for form, distance in _forms(name):
                if distance:
                    _offer(found, form, distance, name)
        return found

    def closest(self, name: bytes) -> Closest:
        if name in self._names:
            return Closest(0, [name])
        best = Closest(math.inf, [])
        for distance, names in self._candidates(name):
            if distance <= best.distance:
                tied = best.names if distance == best.distance else []
                best = Closest(distance, tied + names if tied else names)
        return best

    def _candidates(self, name: bytes) -> Iterator[Closest]:
        for form, distance in _forms(name):
            if form.text in self._names:
                yield Closest(distance, [form.text])
            for folders, ending in itertools.product([False, True], repeat=2):
                # If both sides lost their folders, `up/001` would match `down/001`.
                both_lack = (folders and form.lacks_folders) or (ending and form.lacks_ending)
                other = self._by_form.get(_Form(form.text, folders, ending))
                if other and not both_lack:
                    yield Closest(distance + other.distance, other.names)


def pair(cells: Iterable[bytes], ids: Names, table: str) -> dict[bytes, list[bytes]]:
    """The closest cells of each id that has any. A cell serves only the id that it fits best."""
    paired: dict[bytes, Closest] = {}
    unclear: dict[bytes, Closest] = {}
    for cell in dict.fromkeys(cells):
        fit = ids.closest(cell)
        if len(fit.names) == 1:
            _offer(paired, fit.names[0], fit.distance, cell)
        elif fit.names:
            unclear[cell] = fit
    for cell, fit in unclear.items():
        if any(id not in paired or paired[id].distance >= fit.distance for id in fit.names):
            first, second = map(os.fsdecode, fit.names[:2])
            raise DataError(
                f"{table} has {os.fsdecode(cell)!r}, which fits both of the ids {first!r} and "
                f"{second!r}. Write the ids in full."
            )
    return {id: closest.names for id, closest in paired.items()}


def check_near_misses(strays: Iterable[bytes], ids: Iterable[bytes], table: str) -> None:
    """Refuses cells that are nearly ids, as a spreadsheet leaves them, which makes 7 of 007.

    Args:
        strays: The cells that match no id. A table may well cover more videos than there are.
        ids: The ids that they may have been meant for.
        table: Where the cells are.
    """
    strays = list(strays)
    for cell in (cell for cell in strays if cell[:1] == b"#" and RUINED.match(os.fsdecode(cell))):
        raise DataError(
            f"{table} has {os.fsdecode(cell)!r}, which a spreadsheet writes in place of an id that "
            "begins with a dash. Restore the id, and import that column as text."
        )
    ids = iter(ids)
    first = set(itertools.islice(ids, _SAMPLED_IDS))
    # Among many short ids, such as YouTube-8M's, some differ only in letter case.
    is_crowded = len(set(map(_likeness, first))) < len(first)
    likeness = _number if is_crowded else _likeness
    by_likeness = {likeness(cell): cell for cell in strays}
    count = len(by_likeness)
    by_likeness.pop(b"", None)
    near = [id for id in itertools.chain(first, ids) if likeness(id) in by_likeness]
    is_certain = any(map(_number, near))
    if is_certain or len(near) > _CHANCE_OF_LIKENESS * count:
        raise DataError(
            f"{len(near)} ids in {table} are of no video, but nearly so: it has "
            f"{os.fsdecode(by_likeness[likeness(min(near))])!r}, and the data has "
            f"{os.fsdecode(min(near))!r}. Write them as the data does, or remove them."
        )


def _likeness(id: bytes) -> bytes:
    """What ids share that differ only in letter case, punctuation or leading zeros."""
    return _number(id) or _LEADING_ZEROS.sub(b"", id.lower()).translate(None, _PUNCTUATION)


def _number(id: bytes) -> bytes:
    """The id less its leading zeros if it is a number, and otherwise nothing."""
    return (id.lstrip(b"0") or b"0") if id.isdigit() else b""

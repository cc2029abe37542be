"""Reads a table of text as people save it: vocabularies, lists of files, attribute lists."""

import collections
import csv
import dataclasses
import functools
import itertools
import statistics
from collections.abc import Iterable, Iterator

from yt8m_grain.errors import DataError
from yt8m_grain.io import files

_DELIMITERS = ",;\t| "
_SAMPLE_LINES = 200

Row = tuple[int, list[str]]  # The line number, and the cells.


@dataclasses.dataclass(frozen=True)
class Table:
    path: str
    delimiter: str
    header: list[str]
    rows: list[Row]
    lines: list[str]

    def tail(self, line: int, column: int) -> str:
        """A line from this column on, for a last column whose delimiters were left unquoted."""
        return self.lines[line - 1].split(self.delimiter, column)[-1].strip()

    def column(self, *names: str) -> int | None:
        """The first of these columns that the header has, in any letter case and spacing."""
        known = self._plain_header
        for name in map(_plain, names):
            if known.count(name) > 1:
                raise DataError(f"{self.path} has two columns called {name}. Rename one.")
            if name in known:
                return known.index(name)
        return None

    @functools.cached_property
    def _plain_header(self) -> list[str]:
        return [_plain(name) for name in self.header]


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def read_lines(path: files.PathLike) -> list[str]:
    path = files.normalize(path)
    try:
        with files.filesystem(path).open(path, "r", encoding="utf-8-sig", newline="") as file:
            return list(file)
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    except OSError as error:
        raise DataError(
            f"{path} cannot be read: {error.strerror or error}. Check the path."
        ) from None


def read_table(path: files.PathLike) -> Table:
    """The header and the rows below it. Empty rows, and titles above the header, are dropped.

    A space-separated header that is one name short, as CelebA's is, gains a first "file".
    """
    lines, place = read_lines(path), files.normalize(path)
    delimiter = max(_DELIMITERS, key=lambda candidate: _fit(lines, candidate, place))
    if not _fit(lines, delimiter, place):
        delimiter = ","
    rows = list(_split(lines, delimiter, place))
    if not rows:
        raise DataError(f"{place} is empty. Give it a header and a row for each entry.")
    width = _usual_width(rows)[0]
    filled = [sum(map(bool, cells)) for _, cells in rows[:_SAMPLE_LINES]]
    # A header names nearly all that the rows fill. A title, even one padded with cells, does not.
    enough = max(min(2, width), statistics.mode(reversed(filled)) - 1)
    top = next((n for n, count in enumerate(filled) if count >= enough), 0)
    # A line of prose can split into a few cells too, but then a fuller line follows it.
    short = width - (delimiter == " ")
    top = next((n for n in range(top, len(filled)) if len(rows[n][1]) >= short), top)
    header = rows[top][1]
    if delimiter == " " and len(header) == width - 1:
        header = ["file", *header]
    return Table(place, delimiter, header, rows[top + 1 :], lines)


def _split(lines: Iterable[str], delimiter: str, place: str, strict: bool = True) -> Iterator[Row]:
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield reader.line_num, stripped
    except csv.Error as error:
        if strict:
            raise DataError(f"{place}, line {reader.line_num}: {error}. Mend its quotes.") from None


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest count of cells, and the rows that have it. Later rows win a tie."""
    widths = collections.Counter(len(cells) for _, cells in reversed(rows[:_SAMPLE_LINES]))
    return widths.most_common(1)[0] if rows else (0, 0)


def _fit(lines: list[str], delimiter: str, place: str) -> tuple[bool, float] | tuple[()]:
    """How evenly `delimiter` divides the first rows. Spaces count only if nothing else does."""
    rows = list(itertools.islice(_split(lines, delimiter, place, strict=False), _SAMPLE_LINES))
    width, count = _usual_width(rows)
    if width < 2:
        return ()
    return delimiter != " " and count > len(rows) / 2, count / len(rows)

"""Reads a table of text as people save it: vocabularies, lists of ids, files or attributes."""

import collections
import csv
import dataclasses
import functools
import itertools
import os
import re
import statistics
from collections.abc import Callable, Iterable, Iterator

from yt8m_grain.errors import DataError, explained
from yt8m_grain.stores import files

_DELIMITERS = ",;\t| "
_SAMPLE_LINES = 200
# A spreadsheet writes #NAME? in place of a cell that begins with a dash, as many ids do.
_RUINED = re.compile(r"#([A-Z/0]+[?!]|N/A)")
_TEXT_ENDINGS = (".csv", ".tsv", ".txt", ".tab", ".lst", ".list", ".ids", ".dat")
_OTHER_ENDINGS = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".parquet", ".pkl", ".npz", ".gz")

Row = tuple[int, list[str]]  # The line number, and the cells.


@dataclasses.dataclass(frozen=True)
class Table:
    path: str
    delimiter: str
    lines: list[str]
    every_row: list[Row]  # With the titles and the header, but no empty rows.
    top: int  # The header's place in `every_row`.

    @functools.cached_property
    def header(self) -> list[str]:
        """A space-separated header that is one name short, as CelebA's is, gains a first "file"."""
        line, names = self.every_row[self.top]
        if self.is_comment(line):
            names = [names[0].lstrip("# "), *names[1:]][names[0] == "#" and self.delimiter == " " :]
        is_short = self.delimiter == " " and len(names) == self.width - 1
        return ["file", *names] if is_short else names

    @functools.cached_property
    def rows(self) -> list[Row]:
        return self.every_row[self.top + 1 :]

    @functools.cached_property
    def width(self) -> int:
        """The count of cells that most rows have."""
        return _usual_width(
            [row for row in self.every_row[:_SAMPLE_LINES] if not self.is_comment(row[0])]
        )[0]

    def is_comment(self, line: int) -> bool:
        return is_comment(self.lines[line - 1])

    def headed_by(self, is_name: Callable[[str], object]) -> "Table | None":
        """The table with the row that has such a name as its header, if one of the first has."""
        found = [
            table
            for top in range(min(len(self.every_row), 20))
            if any(map(is_name, map(plain, (table := dataclasses.replace(self, top=top)).header)))
        ]
        # A title can have such a word too, but it has fewer cells than the header.
        return max(found, key=lambda t: min(sum(map(bool, t.header)), self.width), default=None)

    def tail(self, line: int, column: int) -> str:
        """A line from this column on, for a last column whose delimiters were left unquoted."""
        return self.lines[line - 1].split(self.delimiter, column)[-1].strip()

    def column(self, *names: str) -> int | None:
        """The first of these columns that the header has, in any letter case and spacing."""
        known = [plain(name) for name in self.header]
        for name in map(plain, names):
            if known.count(name) > 1:
                raise DataError(f"{self.path} has two columns called {name}. Rename one.")
            if name in known:
                return known.index(name)
        return None

    def cells(self, column: int) -> list[str]:
        return [row[column] if column < len(row) else "" for _, row in self.rows]


def is_comment(line: str) -> bool:
    return line.lstrip('"').startswith("#") and not _RUINED.match(line.lstrip('"'))


def plain(name: str) -> str:
    return "" if _RUINED.match(name) else "".join(filter(str.isalnum, name.lower()))


def whole_number(cell: str) -> int | None:
    """The number in a cell such as 3, or 3.0 as pandas and NumPy write it."""
    if not re.fullmatch(r"\+?\d{1,18}(\.\d*(e\+?\d\d?)?)?", cell := cell.strip().lower()):
        return None
    return int(float(cell)) if float(cell).is_integer() else None


def is_file_name(text: str) -> bool:
    """Whether a setting's text can only sensibly be the name of a file."""
    has_ending = text.lower().endswith((*_TEXT_ENDINGS, *_OTHER_ENDINGS, ".npy"))
    return has_ending or files.is_remote(text) or os.path.isfile(os.path.expanduser(text))


def read_lines(path: files.PathLike) -> list[str]:
    path = files.normalize(path)
    if path.lower().endswith(_OTHER_ENDINGS):
        raise DataError(f"{path} is not a table of plain text. Save it as CSV, in UTF-8.")
    try:
        with files.filesystem(path).open(path, "r", encoding="utf-8-sig", newline="") as file:
            lines = list(file)
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    except OSError as error:
        raise DataError(f"{path} cannot be read: {explained(error)}") from None
    if lines and "\0" in lines[0]:
        raise DataError(f"{path} is not UTF-8 text (it has zero bytes). Save it as UTF-8.")
    return lines


def read_table(path: files.PathLike) -> Table:
    """The rows, with a guess at the header: the first full row below titles and `#` lines."""
    lines, place = read_lines(path), files.normalize(path)
    sample = list(itertools.islice((s for s in lines if not is_comment(s)), 5 * _SAMPLE_LINES))
    delimiter = max(_DELIMITERS, key=lambda candidate: _fit(sample, candidate, place))
    if not _fit(sample, delimiter, place):
        delimiter = ","
    table = Table(place, delimiter, lines, list(_split(lines, delimiter, place)), 0)
    if not table.every_row:
        raise DataError(f"{place} is empty. Give it a header and a row for each entry.")
    rows, width = table.every_row[:_SAMPLE_LINES], table.width
    # pandas leaves the first cell of a header blank.
    filled = [sum(map(bool, cells)) + (not cells[0] and all(cells[1:])) for _, cells in rows]
    # A header names nearly all that the rows fill. A title, even one padded with cells, does not.
    enough = max(min(2, width), statistics.mode(reversed(filled)) - 1)
    first = next((n for n, (line, _) in enumerate(rows) if not table.is_comment(line)), 0)
    first -= first > 0 and rows[first - 1][1][0] == "#" and delimiter != " "  # A column called #.
    top = next((n for n in range(first, len(rows)) if filled[n] >= enough), first)
    # A line of prose can split into a few cells too, but then a fuller line follows it.
    short = width - (delimiter == " ")
    top = next((n for n in range(top, len(rows)) if len(rows[n][1]) >= short), top)
    return dataclasses.replace(table, top=top)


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

"""The one reader of tables of text, as people save them. It finds the separator and the header."""

import csv
import dataclasses
import functools
import io
import itertools
import os
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence

from yt8m_grain.errors import DataError, explained
from yt8m_grain.stores import files

_DELIMITERS = ",;\t| "
_SAMPLE_ROWS = 200
# The header is among this many rows.
_HEADER_ROWS = 20
# A spreadsheet writes #NAME? in place of a cell that begins with a dash, as many ids do.
RUINED = re.compile(r"#([A-Z/0]+[?!]|N/A)")
_TEXT_ENDINGS = (".csv", ".tsv", ".txt", ".tab", ".lst", ".list", ".ids", ".dat")
_JSON = 'JSON. Make a table of it: see "Labels from JSON" in docs/own-data.md'
_NUMPY = "a NumPy file. Write its ids and values to a CSV file, or pass them to yt.write"
_SPREADSHEET = "a spreadsheet. Export it as CSV"
# What a file is that is no table of text, and what to do about it.
_OTHER_ENDINGS = {
    **dict.fromkeys([".json", ".jsonl"], _JSON),
    **dict.fromkeys([".npy", ".npz"], _NUMPY),
    **dict.fromkeys([".xlsx", ".xls", ".ods"], _SPREADSHEET),
    ".parquet": "a Parquet file. Export it as CSV",
    ".pkl": "a pickle. Export it as CSV",
    ".gz": "compressed. Unpack it",
}
_OTHER_BEGINNINGS = {
    r"<(!doctype|html|head|body|\?xml)\b": "a web page or XML. Download the table itself",
    r"""[{[]\s*(["{]|\[\s*["\d])""": _JSON,
    r"((---|#.*|[\w ]+:) *\r?\n){0,9}( *- .*(\n|$)){2}": (
        "a YAML list. Write one entry on each line, without the dashes"
    ),
}

Row = tuple[int, list[str]]  # The line number, and the cells.


@dataclasses.dataclass(frozen=True)
class TextTable:
    """A table's header and the rows below it.

    Attributes:
        header: The columns' names. It is empty if the table has no header.
        top: The count of lines above the rows.
    """

    path: str
    delimiter: str
    lines: list[str]
    header: list[str]
    top: int
    kept: list[Row] | None = None  # The rows, if only some are used.

    def each_row(self) -> Iterator[Row]:
        below = itertools.islice(self.lines, self.top, None)
        return split(below, self.delimiter, self.path, self.top)

    @functools.cached_property
    def rows(self) -> list[Row]:
        """The rows that are not empty."""
        return list(self.each_row()) if self.kept is None else self.kept

    @property
    def first_line(self) -> str:
        """The header or the first row, for a message."""
        return repr("".join(self.lines[self.top - bool(self.header) :][:1]).strip()[:100])

    def under_first_row(self) -> "TextTable":
        """This table if it has a header. Otherwise, the first row that is full is taken for one."""
        if self.header:
            return self
        rows = list(itertools.islice(self.each_row(), _SAMPLE_ROWS))
        if not rows:
            raise DataError(f"{self.path} is empty. Give it a header and a row for each entry.")
        width = _usual_width(rows)
        # A title may be padded with empty cells, or split into a few words.
        enough = max(min(2, width), width - 1)
        return _headed(self, next(row for row in rows if _filled(row[1]) >= enough), width)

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

    def mostly(self, columns: Iterable[int], test: Callable[[str], object]) -> list[int]:
        """The columns in which half or more of the first filled cells pass the test."""
        chosen = []
        for column in columns:
            filled = (row[column] for _, row in self.rows if column < len(row) and row[column])
            passed = [bool(test(cell)) for cell in itertools.islice(filled, _SAMPLE_ROWS)]
            if passed and 2 * sum(passed) >= len(passed):
                chosen.append(column)
        return chosen


def is_comment(line: str) -> bool:
    """Whether a line is a remark, or the one in which a spreadsheet names the separator."""
    text = line.lstrip('"')
    return text.lower().startswith(("#", "sep=")) and not RUINED.match(text)


def plain(name: str) -> str:
    return "" if RUINED.match(name) else "".join(filter(str.isalnum, name.lower()))


def among(*names: str) -> Callable[[str], bool]:
    """A test of whether a cell is one of these names, in any letter case and spacing."""
    wanted = set(map(plain, names)) - {""}
    return lambda cell: plain(cell) in wanted


def whole_number(cell: str) -> int | None:
    """The number in a cell such as 3, or 3.0 and 3E+00 as pandas and spreadsheets write it."""
    cell = cell.strip().lower()
    if not re.fullmatch(r"\+?\d{1,18}(\.\d*(e\+?\d\d?)?|e\+\d\d)?", cell):
        return None
    return int(float(cell)) if float(cell).is_integer() else None


def has_table_ending(text: str) -> bool:
    return text.lower().endswith((*_TEXT_ENDINGS, *_OTHER_ENDINGS))


def is_file_name(text: str) -> bool:
    """Whether a setting's text can only sensibly be the name of a file."""
    exists = files.is_remote(text) or os.path.isfile(os.path.expanduser(text))
    return exists or has_table_ending(text)


def read_lines(path: files.PathLike) -> list[str]:
    path = files.normalize(path)
    kind = _OTHER_ENDINGS.get(os.path.splitext(path)[1].lower())
    if kind:
        raise DataError(f"{path} is not a table of plain text, but {kind}.")
    lines = decoded_lines(path)
    beginning = "".join(itertools.islice(filter(str.strip, lines), 20))[:2000].lstrip()
    for pattern, kind in _OTHER_BEGINNINGS.items():
        if re.match(pattern, beginning, re.IGNORECASE):
            raise DataError(f"{path} is not a table of plain text. It seems to be {kind}.")
    return lines


def decoded_lines(path: str) -> list[str]:
    """The lines of a UTF-8 file, with their endings."""
    try:
        with io.TextIOWrapper(files.open_file(path), "utf-8-sig", newline="") as file:
            lines = list(file)
    except UnicodeDecodeError as error:
        if error.object.startswith(b"\x93NUMPY"):
            raise DataError(f"{path} is not text, but {_NUMPY}.") from None
        raise DataError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    except OSError as error:
        raise DataError(f"{path} cannot be read: {explained(error)}") from None
    if lines and "\0" in lines[0]:
        raise DataError(f"{path} is not UTF-8 text (it has zero bytes). Save it as UTF-8.")
    return lines


def read_table(path: files.PathLike, is_name: Callable[[str], object]) -> TextTable:
    """The table under its header: the first row that, under one of the separators, has a name
    that the caller wants. With no such row it has no header, and begins below any remarks.
    """
    path = files.normalize(path)
    lines = read_lines(path)
    is_filled = re.compile(f"[^\\s{_DELIMITERS}]").search
    places = (n for n, line in enumerate(lines) if is_filled(line) and not is_comment(line))
    first = list(itertools.islice(places, _SAMPLE_ROWS))
    dividing = _dividing([lines[place] for place in first])
    is_one_column = dividing in ([], [" "])
    start = lines[: first[-1] + 1] if first else []
    for delimiter in [*dividing, *([","] if is_one_column else [])]:
        rows = list(split(start, delimiter, path, strict=False))
        width = _usual_width([row for row in rows if not is_comment(lines[row[0] - 1])])
        named = [row for row in rows[:_HEADER_ROWS] if any(map(is_name, row[1]))]
        # A title can have such a word too, but it has fewer cells than the header.
        header = max(named, key=lambda row: min(_filled(row[1]), width), default=None)
        if header and _filled(header[1]) >= (2 if delimiter in dividing and width > 1 else 1):
            return _headed(TextTable(path, delimiter, lines, [], 0), header, width)
    return TextTable(path, [*dividing, ","][0], lines, [], first[0] if first else len(lines))


def read_headless(path: files.PathLike, names: Sequence[str]) -> TextTable:
    """A table whose columns the user names. Cells beyond the last name belong to it."""
    table = read_table(path, among(*names))
    if list(map(plain, filter(None, table.header))) != list(map(plain, names)):
        table = read_table(path, among())
    joint = ";" if table.delimiter == "\t" else table.delimiter
    last = len(names) - 1
    rows = [(n, [*cells[:last], joint.join(filter(None, cells[last:]))]) for n, cells in table.rows]
    return dataclasses.replace(table, header=list(names), kept=rows)


def _dividing(lines: list[str]) -> list[str]:
    """The separators that divide most of the lines, best first. A space comes last. Of two that
    divide as many lines, the one that stands earlier in them is better.
    """
    merits = {}
    for delimiter in _DELIMITERS:
        is_divided = [len(cells) > 1 for _, cells in split(lines, delimiter, "", strict=False)]
        count = sum(is_divided)
        # In a very short table, the titles may be most of the lines.
        if 2 * count > len(is_divided) or is_divided[-2:] == [True, True]:
            place = next(line for line in reversed(lines) if line.strip()).find(delimiter)
            merits[delimiter] = delimiter != " ", count, -place
    return sorted(merits, key=merits.__getitem__, reverse=True)


def _headed(table: TextTable, header: Row, width: int) -> TextTable:
    """The table below this row. `width` is the count of cells that most rows fill."""
    line, names = header
    is_spaced = table.delimiter == " "
    if is_comment(table.lines[line - 1]):
        is_lone_mark = is_spaced and names[0] == "#"
        names = names[1:] if is_lone_mark else [names[0].lstrip("# "), *names[1:]]
    if is_spaced and len(names) == width - 1:
        names = ["file", *names]  # As in CelebA, whose header leaves out the first column.
    return dataclasses.replace(table, header=names, top=line)


def _filled(cells: list[str]) -> int:
    """The cells that are not empty. pandas leaves the first cell of a header blank."""
    return sum(map(bool, cells)) + (not cells[0] and all(cells[1:]))


def _usual_width(rows: list[Row]) -> int:
    """The commonest count of filled cells. Later rows win a tie."""
    return statistics.mode([_filled(cells) for _, cells in reversed(rows)] or [0])


def split(
    lines: Iterable[str], delimiter: str, place: str, above: int = 0, strict: bool = True
) -> Iterator[Row]:
    """The rows that are not empty. `above` is the count of the file's lines before these."""
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        for cells in reader:
            stripped = [cell.strip() for cell in cells]
            if any(stripped):
                yield above + reader.line_num, stripped
    except csv.Error as error:
        if strict:
            line = above + reader.line_num
            raise DataError(f"{place}, line {line}: {error}. Mend its quotes.") from None

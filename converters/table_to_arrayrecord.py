"""Makes a yt8m-grain dataset from a table with one row an example, and the files that it names.

    python converters/table_to_arrayrecord.py videos.csv data/own
    python converters/table_to_arrayrecord.py list_attr_celeba.txt data/faces --files images

docs/recipes.md says how each column is read.
"""

import argparse
import csv
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import yt8m_grain as yt
from yt8m_grain.cli import data, running
from yt8m_grain.io import files, tables

IMAGE_ENDINGS = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif")
ATTRIBUTE = re.compile(r"[+-]?[01](\.0*)?([eE][+-]?0+)?")


class Examples:
    """Gives each column a role, by its name or else by most of its cells."""

    def __init__(self, path: str, folder: str | None, vocabulary: str | None) -> None:
        self.table = table = tables.read_table(path)
        self.folder = folder or os.path.dirname(table.path)
        self.vocabulary = yt.Vocabulary.from_csv(vocabulary) if vocabulary else None
        self.id, self.labels = table.column("id", "video_id"), table.column("labels", "label")
        # Looking a name up refuses one that the header has twice.
        named = [table.column(name) for name in table.header if name]
        columns = [column for column in named if column is not None and column != self.labels]
        self.arrays = self._mostly(columns, lambda cell: cell.lower().endswith(".npy"))
        self.images = self._mostly(columns, lambda cell: cell.lower().endswith(IMAGE_ENDINGS))
        if not self.arrays + self.images:
            raise yt.DataError(
                f"{table.path} has the columns {table.header[:12]}, and no row under them names a "
                ".npy or image file. Give a header, then a row for each example."
            )
        rest = [c for c in columns if c not in (self.id, *self.arrays, *self.images)]
        self.attributes = self._mostly(rest, ATTRIBUTE.fullmatch) if self.labels is None else []
        self.texts = [c for c in rest if c not in self.attributes]
        # Every row is checked before the first file is read, which may be hours before the last.
        self.rows = [self._checked(line, cells) for line, cells in table.rows]

    def _mostly(self, columns: list[int], test: Callable[[str], object]) -> list[int]:
        """The columns in which half or more of the first filled cells pass the test."""
        chosen = []
        for column in columns:
            filled = (
                row[column] for _, row in self.table.rows if column < len(row) and row[column]
            )
            passed = [bool(test(cell)) for cell in itertools.islice(filled, 200)]
            chosen += [column] if passed and 2 * sum(passed) >= len(passed) else []
        return chosen

    def _checked(self, line: int, cells: list[str]) -> tuple[str, list[str], list[int]]:
        place, width = f"{self.table.path}, line {line}", len(self.table.header)
        if any(cells[width:]):
            raise yt.DataError(f"{place} has more cells than the header. Quote its lists.")
        cells = cells + [""] * (width - len(cells))
        for column in self.arrays + self.images:
            if not cells[column]:
                raise yt.DataError(f"{place} has no {self.table.header[column]}. Name its file.")
            if not os.path.isfile(path := os.path.join(self.folder, cells[column])):
                raise yt.DataError(f"{place}: {path} is no file. Mend the row, or set --files.")
        if odd := [cells[c] for c in self.attributes if not ATTRIBUTE.fullmatch(cells[c])]:
            raise yt.DataError(f"{place}: an attribute is {odd[0]!r}. Give 1, or -1 or 0.")
        if self.labels is None:
            marks = [float(cells[column]) > 0 for column in self.attributes]
            return place, cells, np.flatnonzero(marks).tolist()
        try:
            return place, cells, self._label_indices(cells[self.labels])
        except yt.DataError as error:
            raise yt.DataError(f"{place}: {error}") from None

    def _label_indices(self, cell: str) -> list[int]:
        if re.fullmatch(r"[\d\s,;|\[\]()]*", cell):
            return [int(index) for index in re.findall(r"\d+", cell)]
        if self.vocabulary is None:
            raise yt.DataError(f"the labels are {cell!r}. Give indices, or add --vocabulary.")
        return self.vocabulary.indices(name for name in re.split("[,;|]", cell) if name.strip())

    def __iter__(self) -> Iterator[dict[str, Any]]:
        names = [name.lower() for name in self.table.header]
        identity = min(self.arrays + self.images) if self.id is None else self.id
        for place, cells, labels in self.rows:
            example: dict[str, Any] = {names[column]: cells[column] for column in self.texts}
            for column in self.arrays + self.images:
                name = "image" if self.images == [column] else names[column]
                example[name] = self._read(place, cells[column], column in self.arrays)
            yield example | {"id": cells[identity], "labels": labels}

    def _read(self, place: str, name: str, is_array: bool) -> Any:
        try:
            with open(os.path.join(self.folder, name), "rb") as file:
                return np.lib.format.read_array(file) if is_array else file.read()
        except (OSError, ValueError, EOFError) as error:
            raise yt.DataError(f"{place}: {name} cannot be read ({error}). Save it anew.") from None

    def save_vocabulary(self, path: str) -> None:
        names = [self.table.header[column] for column in self.attributes]
        # The tab keeps a spreadsheet from running a name as a formula. Reading strips it.
        safe = [f"\t{name}" if name[0] in "=+-@" else name for name in names]
        with files.replacing(path) as local, open(local, "w", encoding="utf-8", newline="") as file:
            rows = [("index", "name"), *enumerate(safe)]
            csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)


def shape(text: str) -> tuple[str, list[int]]:
    name, sizes = text.split("=")
    return name.lower(), [int(size) for size in sizes.split(",")]


def quantization(text: str) -> tuple[str, Any]:
    name, how = text.lower().split("=")
    return name, how if how == "minmax" else tuple(map(float, how.split(",")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("table", metavar="TABLE")
    add("destination", metavar="DESTINATION")
    add("--files", metavar="FOLDER", help="where the named files are (default: beside TABLE)")
    add("--vocabulary", metavar="CSV", help="gives indices to labels that are names")
    add("--shape", type=shape, action="append", help="as rgb=-1,1024, where -1 is any length")
    add("--quantize", type=quantization, action="append", help="as rgb=-2,2 or rgb=minmax")
    add("--skip-bad", action="store_true", help="leave out examples whose arrays do not fit")
    add("--overwrite", action="store_true", help="replace another dataset")
    args = parser.parse_args(running.arguments(None))
    examples = Examples(args.table, args.files, args.vocabulary)
    dataset = yt.write(
        examples,
        args.destination,
        shapes=dict(args.shape or ()),
        quantize=dict(args.quantize or ()),
        skip_bad=args.skip_bad,
        overwrite=args.overwrite,
    )
    print(data.summary(dataset))
    if examples.texts:
        print("kept as text:", ", ".join(examples.table.header[c] for c in examples.texts))
    if examples.attributes:
        examples.save_vocabulary(f"{dataset.path}/vocabulary.csv")
        print(f"{dataset.path}/vocabulary.csv: {len(examples.attributes)} attributes")


if __name__ == "__main__":
    sys.exit(running.reporting(main))

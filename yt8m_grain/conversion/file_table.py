"""Makes a dataset from a table with one row per example, and the files that the rows name."""

import csv
from collections.abc import Mapping, Sequence

from yt8m_grain.conversion import array_files
from yt8m_grain.conversion.arrays import Quantization, Shape
from yt8m_grain.conversion.options import Options
from yt8m_grain.conversion.summary import announced
from yt8m_grain.conversion.write import store
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.stores import files as paths
from yt8m_grain.tables.vocabulary import Vocabulary, as_vocabulary

VOCABULARY = "vocabulary.csv"


def convert_table(
    table: paths.PathLike,
    destination: paths.PathLike,
    *,
    files: paths.PathLike | None = None,
    vocabulary: paths.PathLike | None = None,
    shapes: Mapping[str, Shape] | None = None,
    quantize: Mapping[str, Quantization] | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    shard_bytes: int = 2**30,
    accept: str | Sequence[str] = (),
    id_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    columns: str | Sequence[str] | None = None,
    where: str | Sequence[str] = (),
    summary: bool = True,
) -> Dataset:
    """Converts a table whose rows name `.npy`, `.npz` or image files.

    The columns `id` and `labels` are the id and the classes. Without `labels`, each column of 1 and
    0 (or -1) is a class, and their names are saved as `vocabulary.csv` in the destination. Other
    columns are stored under their names in lower case.

    Args:
        table: A CSV or similar file in UTF-8.
        destination: A new or empty folder, local or in a bucket.
        files: The folder that the names of files are relative to. The default is the table's own.
        vocabulary: The names of the classes. It gives indices to names and to columns of marks.
        shapes: As in `write`.
        quantize: As in `write`.
        skip_bad: As in `write`. It also leaves out rows whose files are missing or empty.
        overwrite: As in `write`.
        shard_bytes: As in `write`.
        accept: As in `write`.
        id_column: The column that has the ids.
        label_column: The column that has the labels, or several that each mark one class.
        columns: The names of the columns, if the table has no header.
        where: Conditions such as `"split=train"` or `"score>=0.5"`. Only the rows that meet all
            of them are used.
        summary: As in `write`.

    Returns:
        The new dataset.
    """
    options = Options(
        vocabulary=vocabulary,
        id_column=id_column,
        label_column=label_column,
        columns=columns,
        where=where,
        shapes=shapes,
        quantize=quantize,
        skip_bad=skip_bad,
        overwrite=overwrite,
        shard_bytes=shard_bytes,
        accept=accept,
    )
    given = array_files.of_table(table, files, options)
    dataset = store(given, destination, options)
    if given.vocabulary and given.vocabulary != as_vocabulary(vocabulary):
        _save_copy(given.vocabulary, f"{dataset.path}/{VOCABULARY}")
    return announced(dataset, summary)


def _save_copy(vocabulary: Vocabulary, path: str) -> None:
    """Saves the names for people and for `--vocabulary`. The dataset itself never reads this."""
    # The tab keeps a spreadsheet from running a name as a formula. Reading strips it.
    safe = [f"\t{name}" if name[0] in "=+-@" else name for name in vocabulary.names.values()]
    with paths.replacing(path) as local, open(local, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([("index", "name"), *enumerate(safe)])

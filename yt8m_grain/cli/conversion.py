"""The commands download, convert, inspect and export."""

import argparse
import json
import os
from typing import Any

from yt8m_grain.cli.running import keep_abbreviations, show
from yt8m_grain.conversion import inspect
from yt8m_grain.conversion.api import convert, convert_table, source_of
from yt8m_grain.conversion.arrays import array_files
from yt8m_grain.conversion.arrays.array_files import VOCABULARY
from yt8m_grain.conversion.download.download import download
from yt8m_grain.conversion.download.partitions import PARTITIONS
from yt8m_grain.conversion.export import export
from yt8m_grain.conversion.options import ConversionOptions
from yt8m_grain.conversion.tfrecords import discovery
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import DataError
from yt8m_grain.stores import files
from yt8m_grain.tables.layout import Layout

_RECORDS_ONLY = ("features", "exclude", "id_field", "label_field", "labels", "beam")


def add_commands(commands: Any) -> None:
    _add_download(commands)
    parser = commands.add_parser(
        "convert",
        help="convert TFRecords, arrays or a table of files into a dataset",
        description="Converts TFRecords, a folder of .npy or .npz files, or one .csv, .tsv or .txt "
        "table whose rows name such files or images. If it is interrupted, "
        "the same command finishes the job.",
    )
    add_conversion_arguments(parser)
    add = parser.add_argument
    add("--workers", type=int, help="the count of processes (default: one per core)")
    keep_abbreviations(parser, "--workers", "--w", type=int)
    add(
        "--beam",
        action="store_true",
        help="run on Apache Beam, which gets every other --name=value",
    )
    add_table_arguments(parser.add_argument_group("for arrays"))
    parser.set_defaults(run=_convert, unknown=[])

    parser = commands.add_parser(
        "inspect",
        help="describe a dataset, or sources as convert would read them",
        description="Describes a dataset or sources, and suggests a config. It writes nothing.",
    )
    parser.add_argument("sources", nargs="+", metavar="PATH")
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    _add_reading_arguments(parser)
    add_table_arguments(parser.add_argument_group("for arrays"))
    parser.set_defaults(run=_inspect)

    parser = commands.add_parser("export", help="write a dataset as TFRecords again")
    parser.add_argument("path", metavar="PATH", help="a dataset")
    parser.add_argument("folder", metavar="FOLDER", help="a new or empty folder")
    parser.set_defaults(run=_export)


def add_conversion_arguments(parser: argparse.ArgumentParser) -> None:
    """The arguments that local and Beam conversion share, named as `convert` names them."""
    add = parser.add_argument
    add("sources", nargs="+", metavar="SOURCES", help="files, folders or globs, local or remote")
    add("destination", metavar="DESTINATION", help="a new or empty folder, local or in a bucket")
    add("--overwrite", action="store_true", help="replace another dataset")
    add("--shard-bytes", type=int, metavar="N", help="the size to aim for in a shard")
    _add_reading_arguments(parser)


def _add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--features", metavar="NAME,...", action="append", help="keep only these features")
    add("--exclude", metavar="NAME,...", action="append", default=[], help="leave these out")
    add("--id-field", metavar="KEY", help="the id's key, if it is not found by itself")
    add("--label-field", metavar="KEY", help="the labels' key, if it is not found by itself")
    add("--skip-bad", action="store_true", help="leave out bad files or rows, and list them")
    keep_abbreviations(parser, "--id-field", "--i")
    keep_abbreviations(parser, "--label-field", "--label-")
    keep_abbreviations(parser, "--skip-bad", "--sk", action="store_true")
    add("--skip-bad-videos", action="store_true", help="leave out only the bad videos of a file")
    add("--labels", metavar="TABLE", help="attach labels, by id, to videos that have none")
    add_label_arguments(parser)


def add_label_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--vocabulary", metavar="TABLE", help="the classes' names, which the dataset keeps")
    add("--id-column", metavar="NAME", help="the table's column of ids")
    add("--label-column", metavar="NAME", help="its column of labels, or several of marks, as a,b")
    add("--columns", metavar="NAME,...", help="names the columns of a table that has no header")
    add(
        "--where",
        metavar="COLUMN=VALUE",
        action="append",
        default=[],
        help="use only these rows of the table; also takes !=, >= and <=",
    )
    add(
        "--accept",
        metavar="WORD",
        action="append",
        default=[],
        help="silence a warning that names this word",
    )


def add_table_arguments(parser: Any) -> None:
    """The arguments that only a table has, named as `convert_table` names them."""
    add = parser.add_argument
    add("--files", metavar="FOLDER", help="where the named files are (default: beside the table)")
    add(
        "--shape",
        dest="shapes",
        type=_shape,
        action=_Gather,
        help="as rgb=-1,1024, where -1 is any length",
    )
    add("--quantize", type=_quantization, action=_Gather, help="as rgb=-2,2 or rgb=minmax")


class _Gather(argparse.Action):
    def __call__(self, parser: Any, args: Any, pair: Any, option: Any = None) -> None:
        setattr(args, self.dest, (getattr(args, self.dest) or {}) | dict([pair]))


def _shape(text: str) -> tuple[str, list[int]]:
    name, sizes = text.split("=")
    return name, [int(size) for size in sizes.split(",")]


def _quantization(text: str) -> tuple[str, Any]:
    name, how = text.lower().split("=")
    return name, how if how == "minmax" else tuple(map(float, how.split(",")))


def summary(dataset: Dataset) -> str:
    segments = f" and {dataset.num_segments} rated segments" if dataset.num_segments else ""
    return f"{dataset.path}: {len(dataset)} videos{segments} in {len(dataset.shard_paths)} shards"


def table_summary(dataset: Dataset) -> str:
    lines = [summary(dataset)]
    fields = dataset.schema.fields
    texts = [name for name, field in fields.items() if field.dtype == "bytes"]
    if texts:
        lines.append(f"kept as text or bytes: {', '.join(texts)}")
    if dataset.vocabulary and VOCABULARY in files.listing(dataset.path):
        lines.append(f"{dataset.path}/{VOCABULARY}: {len(dataset.vocabulary)} attributes")
    return "\n".join(lines)


def _given(args: argparse.Namespace) -> dict[str, Any]:
    """The flags that were set, by their names in Python."""
    given = {k: v for k, v in vars(args).items() if v not in (None, []) and v is not False}
    return {k: v for k, v in given.items() if k not in ("run", "sources", "unknown", "json")}


def _is_table(sources: list[str], given: dict[str, Any]) -> bool:
    """Whether the sources are one table of files. Its columns' names are then in lower case."""
    ending = os.path.splitext(sources[0])[1].lower()
    has_table_flags = given.keys() & {"files", "shapes", "quantize", *Layout._fields}
    is_table = len(sources) == 1 and (
        ending in (".csv", ".tsv", ".txt") or (has_table_flags and discovery.is_text(sources[0]))
    )
    if not is_table:
        _refuse(given, ("files",), "a single table")
        return False
    _refuse(given, _RECORDS_ONLY, "TFRecords and folders of arrays")
    given.pop("workers", None)
    if given.pop("skip_bad_videos", False):
        given["skip_bad"] = True
    if "shapes" in given:
        given["shapes"] = {name.lower(): shape for name, shape in given["shapes"].items()}
    return True


def _refuse(given: dict[str, Any], options: tuple[str, ...], purpose: str) -> None:
    wrong = given.keys() & options
    if wrong:
        flag = min(wrong).replace("_", "-")
        raise DataError(f"--{flag} is for {purpose}, which the sources are not. Leave it out.")


def _convert(args: argparse.Namespace) -> None:
    given = _given(args)
    if _is_table(args.sources, given):
        dataset = convert_table(args.sources[0], **given, summary=False)
        print(table_summary(dataset))
    else:
        given["beam"] = args.unknown if args.beam else None
        dataset = convert(args.sources, **given, summary=False)
        print(summary(dataset))
    print(dataset.summary)


def _inspect(args: argparse.Namespace) -> None:
    given = _given(args)
    is_table = _is_table(args.sources, given)
    folder = given.pop("files", None)
    options = ConversionOptions(**given, progress=True)
    if is_table:
        found = inspect.of_source(
            lambda o: array_files.of_table(args.sources[0], folder, o), options
        )
    elif not given and any(map(discovery.is_dataset, files.split_paths(args.sources))):
        found = inspect.of_dataset(Dataset(args.sources))
    else:
        found = inspect.of_source(lambda options: source_of(args.sources, options), options)
    show(json.dumps(found.to_json(), indent=1) if args.json else found)
    if found.problem:
        raise DataError(found.problem)


def _export(args: argparse.Namespace) -> None:
    print(f"{args.folder}: {len(export(args.path, args.folder))} TFRecord files")


def _add_download(commands: Any) -> None:
    parser = commands.add_parser(
        "download",
        help="download YouTube-8M or AudioSet as a dataset",
        description="Downloads a partition and converts it as it arrives. If it is interrupted, "
        "the same command fetches the rest.",
        epilog=f"The partitions are {', '.join(PARTITIONS)}.",
    )
    add = parser.add_argument
    add("partition", metavar="PARTITION", help="such as 2/frame/train or audioset/bal_train")
    add("destination", metavar="DESTINATION", help="a new or empty folder, local or in a bucket")
    add("--shard", metavar="X,Y", help="take only part X of Y, such as 1,100")
    add("--mirror", default="us", metavar="M", help="us (the default), eu, asia or a URL")
    add("--workers", type=int, help="the count of files that are fetched at once")
    add("--features", metavar="NAME,...", action="append", help="keep only these features")
    add("--exclude", metavar="NAME,...", action="append", default=[], help="leave these out")
    add("--overwrite", action="store_true", help="replace another dataset")
    add("--accept", metavar="WORD", action="append", default=[], help="silence such a warning")
    parser.set_defaults(run=_download)


def _download(args: argparse.Namespace) -> None:
    options = {name: value for name, value in vars(args).items() if name != "run"}
    dataset = download(**options, summary=False)
    print(f"{summary(dataset)}\n{dataset.summary}")

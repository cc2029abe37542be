"""The commands convert and export."""

import argparse
import os
from typing import Any

from yt8m_grain.conversion.convert import convert
from yt8m_grain.conversion.export import export
from yt8m_grain.conversion.file_table import VOCABULARY, convert_table
from yt8m_grain.dataset.dataset import Dataset
from yt8m_grain.errors import DataError
from yt8m_grain.stores import files
from yt8m_grain.tables.vocabulary import Vocabulary

_TABLE_ONLY = ("files", "shapes", "quantize")
_RECORDS_ONLY = ("features", "exclude", "id_field", "label_field", "labels", "beam")


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "convert",
        help="convert TFRecords, or a table of files, into a dataset",
        description="Converts TFRecords, or one .csv, .tsv or .txt table whose rows name .npy, "
        ".npz or image files. If it is interrupted, the same command finishes the job.",
    )
    add_conversion_arguments(parser)
    add = parser.add_argument
    add("--workers", type=int, help="the count of processes (default: one per core)")
    add(
        "--beam",
        action="store_true",
        help="run on Apache Beam, which gets every other --name=value",
    )
    add_table_arguments(parser.add_argument_group("for a table"))
    parser.set_defaults(run=_convert, unknown=[])

    parser = commands.add_parser("export", help="write a dataset as TFRecords again")
    parser.add_argument("path", metavar="PATH", help="a dataset")
    parser.add_argument("folder", metavar="FOLDER", help="a new or empty folder")
    parser.set_defaults(run=_export)


def add_conversion_arguments(parser: argparse.ArgumentParser) -> None:
    """The arguments that local and Beam conversion share, named as `convert` names them."""
    add = parser.add_argument
    add("sources", nargs="+", metavar="SOURCES", help="files, folders or globs, local or gs://")
    add("destination", metavar="DESTINATION", help="a new or empty folder, local or gs://")
    add("--features", metavar="NAME,...", action="append", help="keep only these features")
    add("--exclude", metavar="NAME,...", action="append", default=[], help="leave these out")
    add("--id-field", metavar="KEY", help="the id's key, if it is not found by itself")
    add("--label-field", metavar="KEY", help="the labels' key, if it is not found by itself")
    add("--skip-bad", action="store_true", help="leave bad files out, and list them")
    add("--overwrite", action="store_true", help="replace another dataset")
    add("--shard-bytes", type=int, metavar="N", help="the size to aim for in a shard")
    add("--labels", metavar="TABLE", help="attach labels, by id, to videos that have none")
    add_label_arguments(parser)


def add_label_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--vocabulary", metavar="TABLE", help="gives indices to labels that are names")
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
    return name.lower(), [int(size) for size in sizes.split(",")]


def _quantization(text: str) -> tuple[str, Any]:
    name, how = text.lower().split("=")
    return name, how if how == "minmax" else tuple(map(float, how.split(",")))


def summary(dataset: Dataset) -> str:
    segments = f" and {dataset.num_segments} rated segments" if dataset.num_segments else ""
    return f"{dataset.path}: {len(dataset)} videos{segments} in {len(dataset.shard_paths)} shards"


def table_summary(dataset: Dataset) -> str:
    lines, fields = [summary(dataset)], dataset.schema.fields
    if texts := [name for name, field in fields.items() if field.dtype == "bytes"]:
        lines.append(f"kept as text or bytes: {', '.join(texts)}")
    if VOCABULARY in files.listing(dataset.path):
        path = f"{dataset.path}/{VOCABULARY}"
        lines.append(f"{path}: {len(Vocabulary.from_csv(path))} attributes")
    return "\n".join(lines)


def _convert(args: argparse.Namespace) -> None:
    given: Any = {k: v for k, v in vars(args).items() if v not in (None, []) and v is not False}
    del given["run"]
    sources, pipeline_args = given.pop("sources"), given.pop("unknown", [])
    has_ending = os.path.splitext(sources[0])[1].lower() in (".csv", ".tsv", ".txt")
    if len(sources) > 1 or not (has_ending or given.keys() & _TABLE_ONLY):
        _refuse(given, _TABLE_ONLY, "a single table")
        given["beam"] = pipeline_args if args.beam else None
        print(summary(convert(sources, **given)))
    else:
        _refuse(given, _RECORDS_ONLY, "TFRecords")
        given.pop("workers", None)
        print(table_summary(convert_table(sources[0], **given)))


def _refuse(given: dict[str, Any], options: tuple[str, ...], purpose: str) -> None:
    if wrong := given.keys() & options:
        flag = min(wrong).replace("_", "-").replace("shapes", "shape")
        raise DataError(f"--{flag} is for {purpose}, which the sources are not. Leave it out.")


def _export(args: argparse.Namespace) -> None:
    print(f"{args.folder}: {len(export(args.path, args.folder))} TFRecord files")

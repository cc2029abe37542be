"""The commands convert, inspect, verify and stats."""

import argparse
import json
from typing import Any

import numpy as np

from yt8m_grain import statistics
from yt8m_grain.analysis import plots
from yt8m_grain.cli.running import settings
from yt8m_grain.config.data_config import DataConfig
from yt8m_grain.conversion import inspection
from yt8m_grain.conversion.local import convert
from yt8m_grain.errors import DataError
from yt8m_grain.loading.selection import open_dataset
from yt8m_grain.store.dataset import Dataset
from yt8m_grain.store.manifest import REPAIR
from yt8m_grain.store.verification import verify


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("convert", help="convert TFRecords into a dataset")
    add_conversion_arguments(parser)
    parser.add_argument("--workers", type=int, help="processes (default: every core)")
    parser.set_defaults(run=_convert)

    parser = commands.add_parser("inspect", help="describe a dataset or raw TFRecords")
    parser.add_argument("paths", nargs="+", metavar="PATH")
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    parser.set_defaults(run=_inspect)

    parser = commands.add_parser("verify", help="check every stored file against the manifest")
    parser.add_argument("path", metavar="PATH")
    parser.set_defaults(run=_verify)

    parser = commands.add_parser("stats", help="compute feature and label statistics")
    parser.add_argument("path", metavar="PATH")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="config fields")
    parser.add_argument("--config", help="a preset or YAML file (default: what inspect suggests)")
    parser.add_argument("--smoothing", type=float, default=0.0, help="for the label priors")
    parser.add_argument("--output", metavar="FILE", help="save the statistics as .npz")
    parser.add_argument("--plot", metavar="FILE", help="draw label frequencies and frame lengths")
    parser.set_defaults(run=_stats)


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


def summary(dataset: Dataset) -> str:
    segments = f" and {dataset.num_segments} rated segments" if dataset.num_segments else ""
    return f"{dataset.path}: {len(dataset)} videos{segments} in {len(dataset.shard_paths)} shards"


def _convert(args: argparse.Namespace) -> None:
    print(summary(convert(**{name: v for name, v in vars(args).items() if name != "run"})))


def _inspect(args: argparse.Namespace) -> None:
    facts = inspection.inspect(args.paths)
    print(json.dumps(facts, indent=1) if args.json else inspection.as_text(facts))
    if facts["problem"]:
        raise DataError(facts["problem"])


def _verify(args: argparse.Namespace) -> None:
    problems = verify(args.path)
    if bad := [f"{path} {problem}" for path, problem in problems.items() if problem]:
        print("\n".join(bad))
        raise DataError(f"{len(bad)} of the {len(problems)} files of {args.path} are bad. {REPAIR}")
    print(f"{args.path}: all {len(problems)} files match the manifest")


def _stats(args: argparse.Namespace) -> None:
    given = {"input_path": args.path} | settings(args.overrides)
    if args.config:
        config = DataConfig.from_yaml(args.config, **given)
    else:
        where = {k: v for k, v in given.items() if k in ("input_path", "cache_dir", "cache_bytes")}
        given["input_path"] = dataset = open_dataset(DataConfig(global_batch_size=1, **where))
        suggested = inspection.describe_dataset(dataset)["config"]
        suggested.pop("segment_labels", None)  # Statistics are of whole videos, unless asked.
        config = DataConfig(**suggested | given)
    draw = args.plot and plots.plotter(args.plot)
    found = statistics.compute(config, smoothing=args.smoothing, progress=True)
    print(f"{found.num_rows} rows, {found.num_frames} frames, {found.label_counts.sum()} labels")
    for name in found.feature_sizes:
        mean, deviation = found[name].mean, np.sqrt(found[name].variance)
        print(
            f"{name}[{len(mean)}]: column means {mean.min():.4g} to {mean.max():.4g}, "
            f"standard deviations {deviation.min():.4g} to {deviation.max():.4g}"
        )
    for label in np.argsort(-found.label_counts, kind="stable")[:10]:
        if count := found.label_counts[label]:
            print(f"label {label}: {count} rows, prior {found.label_priors[label]:.4g}")
    if args.output:
        found.save(args.output)
    if draw:
        draw(found.label_counts, found.frame_lengths)

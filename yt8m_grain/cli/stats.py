"""The command that computes statistics."""

import argparse
from typing import Any

import numpy as np

from yt8m_grain import statistics
from yt8m_grain.analysis import plots
from yt8m_grain.cli.running import settings
from yt8m_grain.config.data_config import DataConfig
from yt8m_grain.conversion import summary
from yt8m_grain.selection import classes
from yt8m_grain.selection.choice import open_dataset
from yt8m_grain.tables.vocabulary import named


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("stats", help="compute feature and label statistics")
    parser.add_argument("path", metavar="PATH")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="config fields")
    parser.add_argument("--config", help="a preset or YAML file (default: what inspect suggests)")
    parser.add_argument("--smoothing", type=float, default=0.0, help="for the label priors")
    parser.add_argument("--output", metavar="FILE", help="save the statistics as .npz")
    parser.add_argument("--plot", metavar="FILE", help="draw label frequencies and frame lengths")
    parser.set_defaults(run=_stats)


def _stats(args: argparse.Namespace) -> None:
    given = {"input_path": args.path} | settings(args.overrides)
    if args.config:
        config = DataConfig.from_yaml(args.config, **given)
    else:
        where = {k: v for k, v in given.items() if k in ("input_path", "cache_dir", "cache_bytes")}
        given["input_path"] = dataset = open_dataset(DataConfig(global_batch_size=1, **where))
        suggested = summary.facts_of(dataset).config
        suggested.pop("segment_labels", None)  # Statistics are of whole videos, unless asked.
        if "feature_names" in given:
            suggested.pop("feature_dtypes", None)
        config = DataConfig(**suggested | given)
    picture = args.plot and plots.Picture(args.plot)
    found = statistics.compute(config, smoothing=args.smoothing, progress=True)
    print(f"{found.num_rows} rows, {found.num_frames} frames, {found.label_counts.sum()} labels")
    for name in found.feature_sizes:
        mean = found[name].mean
        deviation = np.sqrt(found[name].variance)
        print(
            f"{name}[{len(mean)}]: column means {mean.min():.4g} to {mean.max():.4g}, "
            f"standard deviations {deviation.min():.4g} to {deviation.max():.4g}"
        )
    labels = classes.settle(config, open_dataset(config))
    for column in np.argsort(-found.label_counts, kind="stable")[:10]:
        count = found.label_counts[column]
        if count:
            label = named(labels.vocabulary, int(labels.columns[column]))
            prior = found.label_priors[column]
            print(f"label {label}: {count} rows, prior {prior:.4g}")
    if args.output:
        found.save(args.output)
    if picture:
        picture.draw_statistics(found.label_counts, found.frame_lengths)

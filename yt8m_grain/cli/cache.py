"""The command that lists or clears the cache."""

import argparse
import time
from typing import Any

from yt8m_grain.reading.cache import storage
from yt8m_grain.runtime.progress import readable


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("cache", help="list or clear what has been fetched from buckets")
    add = parser.add_argument
    add("action", nargs="?", choices=["list", "clear"], default="list", help="default: list")
    add("--cache-dir", metavar="FOLDER", help="the cache_dir of your config, if it sets one")
    parser.set_defaults(run=_cache)


def _cache(args: argparse.Namespace) -> None:
    root = storage.root_of(args.cache_dir)
    if args.action == "clear":
        print(f"{root}: cleared {readable(storage.clear(root))}")
        return
    found = [dataset for dataset in storage.datasets(root) if dataset.pieces]
    pinned = storage.pinned(root)
    print(f"{root} holds {readable(sum(dataset.size for dataset in found))}")
    for dataset in found:
        opened = time.strftime("last opened %Y-%m-%d %H:%M", time.localtime(dataset.last_opened))
        is_in_use = any(storage.key_of(name) in pinned for name in dataset.pieces)
        print(
            f"  {dataset.source or dataset.folder}: {readable(dataset.size)} in "
            f"{len(dataset.pieces)} pieces, {'in use' if is_in_use else opened}"
        )

"""The command cache."""

import argparse
import time
from typing import Any

from yt8m_grain.loading.host_part import readable
from yt8m_grain.reading import cache_files


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("cache", help="list or clear what has been fetched from buckets")
    add = parser.add_argument
    add("action", nargs="?", choices=["list", "clear"], default="list", help="default: list")
    add("--clear", action="store_true", help="delete the cached data, and no other file")
    add("--cache-dir", metavar="FOLDER", help="the cache_dir of your config, if it sets one")
    parser.set_defaults(run=_cache)


def _cache(args: argparse.Namespace) -> None:
    root = cache_files.root_of(args.cache_dir)
    if args.clear or args.action == "clear":
        print(f"{root}: cleared {readable(cache_files.clear(root))}")
        return
    found = [holding for holding in cache_files.holdings(root) if holding.pieces]
    print(f"{root} holds {readable(sum(holding.size for holding in found))}")
    for holding in found:
        opened = time.strftime("last opened %Y-%m-%d %H:%M", time.localtime(holding.last_opened))
        print(
            f"  {holding.source or holding.folder}: {readable(holding.size)} in "
            f"{len(holding.pieces)} pieces, {'in use' if holding.is_in_use else opened}"
        )

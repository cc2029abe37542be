"""Makes a yt8m-grain dataset from a table with one row per example, and the files that it names.

    python converters/table_to_arrayrecord.py videos.csv data/own
    python converters/table_to_arrayrecord.py list_attr_celeba.txt data/faces --files images

This is `yt8m-grain convert TABLE` as a script to adapt. docs/own-data.md describes the columns.
"""

import argparse
import sys

import yt8m_grain as yt
from yt8m_grain.cli import conversion, running


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", metavar="TABLE")
    parser.add_argument("destination", metavar="DESTINATION")
    parser.add_argument(
        "--skip-bad", action="store_true", help="leave out examples that do not fit"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace another dataset")
    conversion.add_table_arguments(parser)
    conversion.add_label_arguments(parser)
    options = parser.parse_args(running.arguments(None))
    print(conversion.table_summary(yt.convert_table(**vars(options))))


if __name__ == "__main__":
    sys.exit(running.reporting(main))

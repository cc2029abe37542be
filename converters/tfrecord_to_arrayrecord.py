"""Converts TFRecords into a yt8m-grain dataset, on every core of this machine.

    python converters/tfrecord_to_arrayrecord.py 'raw/train*.tfrecord' data/train

This is `yt8m-grain convert` as a script to adapt. docs/converting.md describes the options.
"""

import argparse
import sys

import yt8m_grain as yt
from yt8m_grain.cli import conversion, running


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    conversion.add_conversion_arguments(parser)
    parser.add_argument("--workers", type=int, help="processes (default: every core)")
    options = parser.parse_args(running.arguments(None))
    print(conversion.summary(yt.convert(**vars(options))))


if __name__ == "__main__":
    sys.exit(running.reporting(main))

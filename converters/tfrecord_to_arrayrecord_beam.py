"""Converts TFRecords into a yt8m-grain dataset on Apache Beam. Needs the `beam` extra.

    python converters/tfrecord_to_arrayrecord_beam.py 'raw/train*.tfrecord' data/train \\
        --runner=FnApiRunner --direct_running_mode=multi_processing --direct_num_workers=8

This is `yt8m-grain convert --beam` as a script to adapt. docs/converting.md covers Dataflow.
"""

import argparse
import sys

import yt8m_grain as yt
from yt8m_grain.cli import conversion, running


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0],
        epilog="Any other flag is one of Beam's pipeline options. Write those as --name=value.",
        allow_abbrev=False,
    )
    conversion.add_conversion_arguments(parser)
    options, pipeline_args = parser.parse_known_args(running.arguments(None))
    print(conversion.summary(yt.convert(**vars(options), beam=pipeline_args)))


if __name__ == "__main__":
    sys.exit(running.reporting(main))

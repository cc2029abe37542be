"""One host of several that read a bucket, for test_groups.py. It prints what it saw as JSON."""

import argparse
import itertools
import json
import warnings

import jax

import yt8m_grain as yt
from tests.host_program import digests
from yt8m_grain.reading.cache import filling
from yt8m_grain.stores import retry

GROUPED = {"is_training": True, "shuffle_groups": 8, "num_sample_frames": 2}


def main():
    parser = argparse.ArgumentParser()
    for name in ("small", "large", "folder", "state", "--coordinator"):
        parser.add_argument(name)
    for name in ("--num-hosts", "--host-id"):
        parser.add_argument(name, type=int)
    args, numbers = parser.parse_args(), itertools.count()
    place = args.coordinator, args.num_hosts, args.host_id
    jax.distributed.initialize(*place, cluster_detection_method="deactivate")

    def load(path, **settings):
        folder = f"{args.folder}/{args.host_id}-{next(numbers)}"
        dtypes = "uint8" if path == args.large else None
        config = yt.DataConfig(path, 64, cache_dir=folder, feature_dtypes=dtypes, **settings)
        return yt.load(config, yt.data_parallel())

    def fetched(path, **settings):
        batches = iter(load(path, **settings))
        retry.totals.clear()
        sum(1 for _ in batches)
        filling.flush(60)
        return {"bytes": retry.totals["bytes"], "state": batches.get_state()}

    if state := json.loads(args.state):
        batches = iter(load(args.large, **GROUPED))
        batches.set_state(state)
        found = digests(batches, 3)
    else:
        found = {
            "groups": fetched(args.large, num_epochs=2, **GROUPED),
            "small groups": fetched(args.small, num_epochs=2, **GROUPED),
            "evaluation": fetched(args.large, max_frames=2),
            "small evaluation": fetched(args.small),
            "shuffled frames": fetched(args.large, shuffle=True, max_frames=2),
        }
        with warnings.catch_warnings(record=True) as said:
            load(args.small, is_training=True, cache_bytes=8_000_000)
        found["advice"] = [str(warning.message) for warning in said]
    print("\n" + json.dumps(found))


if __name__ == "__main__":
    main()

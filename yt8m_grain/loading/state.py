"""An iterator's state: a count of rows, and a fingerprint of what decides their order."""

import dataclasses
from typing import Any

import xxhash

from yt8m_grain.config.data_config import DataConfig
from yt8m_grain.errors import DataError
from yt8m_grain.loading.stages import Stages
from yt8m_grain.loading.stream import ENDLESS

VERSION = 1
_WEIGHTS = ("class_balance", "input_weights", "video_weights")
Fingerprint = dict[str, str | int | float]


def fingerprint(stages: Stages) -> Fingerprint:
    """Defaults are left out, so that a field added later leaves old states valid."""
    config = dataclasses.replace(stages.config, max_frames=stages.max_frames)
    entries: Fingerprint = {"data": stages.dataset.fingerprint}
    for field in dataclasses.fields(config):
        if (
            field.metadata["fingerprint"] == "value"
            and getattr(config, field.name) != field.default
        ):
            entries[field.name] = getattr(config, field.name)
    if config.is_shuffled:
        entries["shuffle"] = True
    if stages.groups:
        entries["shuffle_groups"] = stages.groups
    if stages.weights:
        options = [o for o in _WEIGHTS if getattr(config, o) is not None]
        entries |= dict.fromkeys(options, xxhash.xxh3_128_hexdigest(stages.weights.totals.data))
    if config.sampling == "run":
        entries["sample_random_frames"] = False
    elif config.sampling != "random":
        entries["frame_sampling"] = config.sampling
    if extras := {extra.dataset.fingerprint for extra in stages.dataset.extras.values()}:
        entries["extra_inputs"] = ",".join(sorted(extras))
    if config.folds:
        entries["folds"] = ",".join(map(str, sorted(set(config.folds))))
    # Features choose frames too: a video is as long as the shortest of them.
    if set(stages.names) != set(stages.dataset.schema.default_features()):
        entries["feature_names"] = ",".join(sorted(stages.names))
    return entries | {
        name: xxhash.xxh3_128_hexdigest(a.data) for name, a in stages.choice.lists.items()
    }


def make(position: int, ours: Fingerprint) -> dict[str, Any]:
    return {"version": VERSION, "position": position, "fingerprint": dict(ours)}


def position_of(state: Any, ours: Fingerprint) -> int:
    """The position in a state, which must be of the stream with this fingerprint."""
    malformed = DataError(f"{state!r:.200} is not an iterator state. Pass what get_state() gave.")
    try:
        version = int(state["version"])
        if version <= VERSION:
            position, theirs = int(state["position"]), dict(state["fingerprint"])
            if position != state["position"] or not 0 <= position < ENDLESS:
                raise malformed
    except (KeyError, TypeError, ValueError, IndexError, OverflowError):
        raise malformed from None
    if version > VERSION:
        raise DataError(
            f"The state has format version {version}, not {VERSION}. Upgrade yt8m-grain."
        )
    if found := differences(theirs, ours, "{} was {} and is now {}"):
        raise DataError(
            f"The state is of another stream: {found}. Restore those settings, or start from row 0 "
            "without the state."
        )
    return position


def differences(first: dict[str, Any], second: dict[str, Any], phrase: str) -> str:
    """Puts each name whose values differ, and both values, into `phrase`."""
    return "; ".join(
        "the data in input_path is not the same"
        if name == "data"
        else phrase.format(name, _shown(first, name), _shown(second, name))
        for name in sorted(first.keys() | second.keys())
        if first.get(name) != second.get(name)
    )


def _shown(entries: Fingerprint, name: str) -> str:
    return repr(entries.get(name, False if name == "shuffle" else getattr(DataConfig, name, None)))[
        :100
    ]

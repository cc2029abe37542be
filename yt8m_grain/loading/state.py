"""An iterator's state: a count of rows, and a fingerprint of what decides their order."""

from typing import Any

from yt8m_grain.errors import DataError, warn
from yt8m_grain.loading import fingerprints
from yt8m_grain.loading.stages import Stages
from yt8m_grain.loading.stream import ENDLESS

VERSION = 2


class OtherStreamError(DataError):
    """A state that is whole, but of other data or settings. `changes` says which."""

    changes = ""


class States:
    """Makes and reads the states of one stream."""

    def __init__(self, stages: Stages) -> None:
        self.fingerprint = fingerprints.current(stages)
        self.of_version_1 = fingerprints.of_version_1(stages, self.fingerprint)

    def make(self, position: int) -> dict[str, Any]:
        return {"version": VERSION, "position": position, "fingerprint": dict(self.fingerprint)}

    def position_of(self, state: Any, allow_changes: bool) -> int:
        version, position, theirs = _parts(state)
        ours = self.of_version_1 if version == 1 else self.fingerprint
        changes = fingerprints.changes(theirs, ours, version)
        if changes and not allow_changes:
            error = OtherStreamError(
                f"The state is of another stream: {changes}. Restore those settings, or pass "
                "allow_changes=True to continue from the same position of the new stream."
            )
            error.changes = changes
            raise error
        if changes:
            warn(
                f"Continuing from row {position} of another stream: {changes}. Until this epoch "
                "ends, some rows may be repeated or skipped."
            )
        return position


def _parts(state: Any) -> tuple[int, int, fingerprints.Fingerprint]:
    """A state's version, position and fingerprint."""
    malformed = DataError(f"{state!r:.200} is not an iterator state. Pass what get_state() gave.")
    try:
        version = int(state["version"])
        if version <= VERSION:
            position = int(state["position"])
            fingerprint = dict(state["fingerprint"])
    except (KeyError, TypeError, ValueError, IndexError, OverflowError):
        raise malformed from None
    if version > VERSION:
        raise DataError(
            f"The state has format version {version}, not {VERSION}. Upgrade yt8m-grain."
        )
    if position != state["position"] or not 0 <= position < ENDLESS:
        raise malformed
    return version, position, fingerprint

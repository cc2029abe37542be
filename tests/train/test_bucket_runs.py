"""A run folder in a bucket. Orbax never sees one here: stand-ins take its place and gcsfs's."""

import contextlib
import types

import fsspec
import pytest

import yt8m_grain as yt
from yt8m_grain import train
from yt8m_grain.train import checkpoints


class Listings:
    """A file system whose listing never expires."""

    def __init__(self):
        self.steps, self._listed = [], None

    def list(self):
        self._listed = self._listed or list(self.steps)
        return self._listed

    def invalidate_cache(self):
        self._listed = None


@pytest.fixture
def listings(monkeypatch):
    ours, others = Listings(), Listings()

    def manager(folder, options):
        latest = max(ours.list(), default=None)
        return contextlib.nullcontext(types.SimpleNamespace(latest_step=lambda: latest))

    def filesystem(protocol, **options):
        return ours if (protocol, options) == ("gcs", {"finalize_on_close": True}) else others

    monkeypatch.setattr(checkpoints.ocp, "CheckpointManager", manager)
    monkeypatch.setattr(fsspec, "filesystem", filesystem)
    return ours


def test_a_bucket_that_cannot_be_written_is_refused_before_the_first_step(config, served, listings):
    with pytest.raises(yt.DataError, match=r"gs://videos/run cannot be written.*403"):
        train.train(config(), "gs://videos/run")


def test_a_newer_checkpoint_is_not_missed(listings):
    for step in (100, 200):
        listings.steps.append(step)
        with checkpoints.RunDir("gs://videos/run") as run:
            assert run.step == step

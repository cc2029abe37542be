"""The spread order, and the samples that are taken from it."""

import numpy as np
import pytest

import yt8m_grain as yt
from tests import records
from yt8m_grain.format import spread


def by_definition(count):
    return sorted(range(count), key=lambda frame: frame * 0x9E3779B97F4A7C15 % 2**64)


def test_the_order_and_the_draws_never_change(config):
    assert spread.slots(13).argsort().tolist() == [0, 5, 10, 2, 7, 12, 4, 9, 1, 6, 11, 3, 8]
    made = config(num_sample_frames=4, frame_sampling="spread", include_frame_numbers=True, seed=3)
    assert next(iter(yt.load(made)))["frame_numbers"].tolist() == [
        *([0, 0, 0, 0], [5, 13, 18, 26], [2, 15, 23, 28], [78, 133, 222, 277]),
        *([4, 93, 148, 237], [4, 59, 148, 292], [0, 3, 5, 6], [1, 4, 7, 9]),
    ]


@pytest.mark.parametrize("counts", [range(1, 400), [987, 988, 28_657, 100_003]])
def test_slots_and_neighbours_are_those_of_the_definition(counts):
    for count in counts:
        order = np.array(by_definition(count))
        assert (spread.slots(count)[order] == np.arange(count)).all()
        slots = np.arange(min(count, 400))[:, None] * (count // 400 + 1) % count
        found = spread.following(order[slots], np.full_like(slots, count), 40)
        assert (found == order[(slots + np.arange(40)) % count]).all()


@pytest.mark.parametrize("wanted", [1, 2, 7, 30, 64])
def test_chances_are_equal_no_frame_comes_twice_and_no_gap_is_large(wanted):
    for count in range(wanted, 330):
        firsts = np.arange(count)[:, None]
        samples = np.sort(spread.following(firsts, np.full_like(firsts, count), wanted))
        assert (np.bincount(samples.ravel()) == wanted).all()
        assert (np.diff(samples) > 0).all()
        assert np.diff(samples, prepend=-1, append=count).max() <= 2 * count / wanted


def test_a_row_has_a_sorted_run_of_the_order_from_a_uniform_start(config, videos):
    made = config(
        num_sample_frames=5, frame_sampling="spread", num_epochs=200, global_batch_size=37
    )
    starts = []
    for batch in yt.load(made):
        for number, frames in records.frames_in(batch):
            video = videos[number]
            order = by_definition(min(len(video["rgb"]), len(video["audio"]), 300))
            if number == 7:
                runs = [sorted((order * 2)[first : first + 5]) for first in range(len(order))]
                starts.append(runs.index(frames))
            elif len(order) < 5:
                assert frames == sorted(frames) and set(frames) == set(order)
    assert np.bincount(starts, minlength=12).min() >= 7

"""The end of a stream, its padding rows, and loops that would start it again."""

import itertools

import grain
import numpy as np
import pytest

import yt8m_grain as yt


def ids_of(batches):
    return [id for batch in batches for id in batch["video_ids"].ravel()]


@pytest.mark.parametrize("more", [{}, {"shuffle_groups": 2}, {"repeats": 2, "seed": 3}])
def test_the_next_epoch_fills_the_last_batch_of_training(config, more):
    def loader(epochs):
        settings = {"is_training": True, "include_video_id": True, "max_frames": 2} | more
        return yt.load(config(num_epochs=epochs, **settings))

    first = iter(loader(1))
    batches = list(first)
    assert all(yt.real_rows(batch).all() for batch in batches)
    longer = iter(loader(2))
    longer.set_state(first.get_state())
    assert ids_of(batches) + ids_of(longer) == ids_of(loader(2))
    assert len(yt.collect(loader(1))["labels"]) == 37 * more.get("repeats", 1)


class Smooth(grain.transforms.Map):
    def map(self, batch):
        return batch | {"labels": batch["labels"].clip(0) * 0.9 + 0.05}


class SmoothOnDevice(Smooth):
    phase = yt.transforms.Phase.HOST_OR_DEVICE


class FirstClass(grain.transforms.Map):
    def map(self, batch):
        return batch | {"labels": batch["labels"].argmax(axis=1)}


class Reverse(grain.transforms.Map):
    def map(self, batch):
        return {key: value[::-1] for key, value in batch.items()}


@pytest.mark.parametrize(
    "transform",
    [
        Smooth(),
        SmoothOnDevice(),
        FirstClass(),
        Reverse(),
        yt.transforms.PerRow(lambda row, seed: {"labels": row["labels"][:3]}),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_padding_keeps_its_labels_through_any_transform(config, transform):
    made = config(max_frames=2, dequantize_on="device")
    *_, last = yt.load(made, yt.data_parallel(), [transform])
    is_real = np.asarray(last["num_frames"])[:, 0] > 0
    assert is_real.sum() == 5 and (np.asarray(yt.real_rows(last)) == is_real).all()
    assert (np.asarray(last["labels"])[~is_real] == -1).all()


def test_labels_that_cannot_mark_padding_are_refused(config):
    def loader(dtype):
        cast = yt.transforms.PerRow(lambda row, seed: {"labels": row["labels"].astype(dtype)})
        return yt.load(config(max_frames=2), transforms=[cast])

    with pytest.raises(yt.DataError, match="signed integers"):
        list(loader(bool))
    assert sum(yt.real_rows(batch).sum() for batch in loader(np.int8)) == 37


def test_a_second_loop_over_a_training_loader_is_refused(config):
    made = config(is_training=True, include_video_id=True, max_frames=2)
    loader = yt.load(made)
    peeks = [ids_of(itertools.islice(loader, 4)) for _ in range(2)]
    first = ids_of(itertools.islice(loader, 5))
    assert peeks == [first[:32]] * 2
    with pytest.raises(yt.DataError, match=r"batches = iter\(loader\)"):
        next(iter(loader))
    resumed = iter(loader)
    resumed.set_state(resumed.get_state())
    epochs = [ids_of(itertools.islice(resumed, loader.steps_per_epoch)) for _ in range(2)]
    assert first == epochs[0] != epochs[1]


def test_a_whole_short_epoch_is_no_peek_but_an_evaluation_may_be_repeated(config):
    training = yt.load(config(is_training=True, num_epochs=1, max_frames=2))
    assert len(list(training)) == 5
    with pytest.raises(yt.DataError, match="would repeat"):
        list(training)
    evaluation = yt.load(config(shuffle=True, max_frames=2))
    assert [len(list(evaluation)) for _ in range(4)] == [5] * 4

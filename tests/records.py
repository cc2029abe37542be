"""Test videos, written with TensorFlow's own writer. Each frame's bytes say which frame it is."""

import numpy as np

NARROW = {"rgb": 16, "audio": 8}
OFFICIAL = {"rgb": 1024, "audio": 128}
CLASSES = 50
# The narrow videos are no release's, so a config must say what they share with one.
AS_RELEASE = {"min_quantized_value": -2, "max_quantized_value": 2, "max_frames": 300}
SETTINGS = AS_RELEASE | {"num_classes": CLASSES}
LENGTHS = [1, 29, 30, 299, 300, 330, 7, 12, 64, 5, 4, 100]


def frames(video, count, width):
    """Codes `[count, width]`: column 1 is the video's number, and columns 2 and 3 the frame's."""
    codes = np.random.default_rng([video, width]).integers(0, 256, (count, width), np.uint8)
    codes[:, 0], codes[:, 1] = 255, video
    codes[:, 2], codes[:, 3] = np.divmod(np.arange(count), 256)
    return codes


def codes_of(matrix):
    return np.rint((np.asarray(matrix, np.float32) + 2 - 4 / 512) * 255 / 4).astype(int)


def frames_in(batch):
    """For each row: the video's number and its real frames' numbers, or None if it has none."""
    rows = []
    for codes, (count,) in zip(codes_of(batch["video_matrix"]), np.asarray(batch["num_frames"])):
        numbers = (codes[:count, 2] * 256 + codes[:count, 3]).tolist()
        rows.append((int(codes[0, 1]), numbers) if count else None)
    return rows


def video(number, widths=NARROW, overhang=True):
    """Streams differ in length, starts repeat, and every fourth video has no ratings."""
    rng = np.random.default_rng(number)
    length = LENGTHS[number % len(LENGTHS)]
    example = {
        "id": b"v%03d" % number,
        "labels": rng.choice(CLASSES, number % 4 + (number % 7 > 0), replace=False),
        "rgb": frames(number, length + 2 * (number % 5 == 3), widths["rgb"]),
        "audio": frames(number, length + (number % 5 == 4), widths["audio"]),
    }
    latest = length + 2 if overhang else min(length, 300) - 5
    if number % 4 != 1 and latest >= 0:
        starts = rng.integers(0, latest + 1, 3)[[0, 1, 0, 2]]
        starts[1] -= starts[1] % 5
        example["segment_start_times"], example["segment_end_times"] = starts, starts + 5
        example["segment_labels"] = rng.choice(CLASSES, 4, replace=False)
        example["segment_scores"] = rng.integers(0, 2, 4).astype(np.float32)
    return example


def _fill(feature, value):
    if isinstance(value, bytes | str):
        value = [value.encode() if isinstance(value, str) else value]
    if isinstance(value, list) and value and isinstance(value[0], bytes):
        feature.bytes_list.value.extend(value)
    elif (value := np.asarray(value)).dtype == np.uint8:
        feature.bytes_list.value.append(value.tobytes())
    else:
        kind = feature.float_list if value.dtype.kind == "f" else feature.int64_list
        kind.SetInParent()
        kind.value.extend(value.ravel().tolist())


def serialize(example):
    """A SequenceExample. 2-D arrays and tuples are feature lists, and the rest is context."""
    from tensorflow.core.example.example_pb2 import SequenceExample

    if isinstance(example, bytes):
        return example
    message = SequenceExample()
    for name, value in example.items():
        if isinstance(value, tuple) or np.ndim(value) == 2:
            steps = message.feature_lists.feature_list[name].feature
            for step in value:
                _fill(steps.add(), step)
        else:
            _fill(message.context.feature[name], value)
    return message.SerializeToString()


def write(path, examples, compression=""):
    import tensorflow as tf

    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for example in examples:
            writer.write(serialize(example))
    return path


def write_shards(folder, examples, shards):
    """The examples in order, in `shards` files."""
    parts = np.array_split(np.arange(len(examples)), shards)
    return [
        write(folder / f"part{n:04d}.tfrecord", [examples[i] for i in part])
        for n, part in enumerate(parts)
    ]


def contents(folder):
    return {p.name: p.is_file() and p.read_bytes() for p in folder.iterdir()}


def flip(path, byte):
    data = bytearray(path.read_bytes())
    data[byte] ^= 4
    path.write_bytes(data)

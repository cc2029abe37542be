"""Converting from and to `gs://`, against an emulator that these tests start on 127.0.0.1."""

import uuid
from pathlib import Path

import numpy as np
import pytest

import yt8m_grain as yt
from tests import emulator, records, reference
from yt8m_grain.format import index
from yt8m_grain.stores import files


@pytest.fixture(scope="module")
def server():
    with emulator.started() as address, pytest.MonkeyPatch.context() as patch:
        patch.setenv("STORAGE_EMULATOR_HOST", address)
        yield


@pytest.fixture
def bucket(server):
    """A folder of this test's own."""
    return f"gs://{emulator.BUCKET}/{uuid.uuid4().hex}"


def upload(folder, target):
    for path in Path(folder).iterdir():
        files.filesystem(target).pipe_file(f"{target}/{path.name}", path.read_bytes())
    return target


def test_a_bucket_can_be_source_destination_and_input(bucket, raw, stored, config, command):
    upload(raw[0].parent, f"{bucket}/raw")
    good = raw[2].read_bytes()
    files.filesystem(bucket).pipe_file(f"{bucket}/raw/{raw[2].name}", good[:-2])
    words = "convert", f"{bucket}/raw/part*", f"{bucket}/data", "--shard-bytes=1"
    assert f"{bucket}/raw/{raw[2].name}, record 8" in command(*words).err
    assert "unfinished conversion" in command("inspect", f"{bucket}/data").err
    files.filesystem(bucket).pipe_file(f"{bucket}/raw/{raw[2].name}", good)
    assert command(*words).status == command(*words).status == 0
    found = {name: files.read(f"{bucket}/data/{name}") for name in files.listing(f"{bucket}/data")}
    assert found == records.contents(Path(stored))
    assert command("verify", f"{bucket}/data").status == 0
    assert "37 videos" in command("inspect", f"{bucket}/raw").out
    for settings in ({"shuffle": True}, {"segment_labels": True}):
        remote = yt.collect(yt.load(config(input_path=f"{bucket}/data", **settings)))
        reference.assert_same(remote, yt.collect(yt.load(config(**settings))))


@pytest.mark.parametrize("harm", ["missing", "damaged"])
def test_a_bad_shard_in_a_bucket_is_named(bucket, stored, config, harm):
    batches = yt.load(config(input_path=upload(stored, bucket)))
    path = yt.Dataset(bucket).shard_paths[1]
    data = files.read(path)
    files.remove(path)
    if harm == "damaged":
        files.filesystem(path).pipe_file(path, data[:2000] + b"harm" + data[2004:])
    with pytest.raises(yt.DataError, match=path):
        list(batches)


def test_a_missing_folder_in_a_bucket_is_explained(bucket):
    with pytest.raises(yt.DataError, match="does not exist"):
        yt.Dataset(bucket)
    with pytest.raises(yt.DataError, match="No TFRecord file matches"):
        yt.convert(f"{bucket}/*.tfrecord", f"{bucket}/data")


def test_an_upload_is_exact_or_absent(bucket):
    """gcsfs and the emulator lose a small file's last byte if it is a carriage return."""
    with (
        pytest.raises(OSError, match="damaged on its way"),
        files.replacing(f"{bucket}/x") as local,
    ):
        Path(local).write_bytes(b"data\r")
    assert files.listing(bucket) == {}
    # Large enough to go in parts.
    example = {"id": "a", "x": bytes(6 * 2**20)}
    assert yt.write([example], bucket)[0]["x"] == example["x"]


def test_an_index_that_ends_in_a_carriage_return_arrives_whole(bucket):
    columns = {"video/start/x": np.full(8, 13, np.uint8)}
    with files.replacing(f"{bucket}/index") as local, open(local, "wb") as file:
        index.save(columns, file)
    assert yt.decode_record(files.read(f"{bucket}/index"))["video/start/x"].tolist() == [13] * 8

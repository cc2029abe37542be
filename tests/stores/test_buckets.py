"""Converting from and to `gs://` and `s3://`, against servers that start on 127.0.0.1."""

import os
import re
import urllib.parse
import urllib.request
import uuid
from pathlib import Path

import numpy as np
import pytest

import yt8m_grain as yt
from tests import emulator, programs, records, reference
from yt8m_grain.stores import bucket as buckets
from yt8m_grain.stores import files


@pytest.fixture(scope="module", params=["gs", "s3"])
def scheme(request):
    variable = "STORAGE_EMULATOR_HOST" if request.param == "gs" else "AWS_ENDPOINT_URL"
    with emulator.started() as address, pytest.MonkeyPatch.context() as patch:
        patch.setenv(variable, address)
        yield request.param


@pytest.fixture
def bucket(scheme):
    """A folder of this test's own."""
    return f"{scheme}://{emulator.BUCKET}/{uuid.uuid4().hex}/é +a"


def upload(folder, target):
    for path in Path(folder).iterdir():
        files.write(f"{target}/{path.name}", path.read_bytes())
    return target


def test_a_bucket_can_be_source_destination_and_input(bucket, raw, stored, config, command):
    upload(raw[0].parent, f"{bucket}/raw")
    good = raw[2].read_bytes()
    files.write(f"{bucket}/raw/{raw[2].name}", good[:-2])
    words = "convert", f"{bucket}/raw/part*", f"{bucket}/data", "--shard-bytes=1"
    assert f"{bucket}/raw/{raw[2].name}, record 8" in command(*words).err
    assert "unfinished conversion" in command("inspect", f"{bucket}/data").err
    files.write(f"{bucket}/raw/{raw[2].name}", good)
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
        files.write(path, data[:2000] + b"harm" + data[2004:])
    with pytest.raises(yt.DataError, match=re.escape(path)):
        list(batches)


def test_a_missing_folder_in_a_bucket_is_explained(bucket):
    with pytest.raises(yt.DataError, match="does not exist"):
        yt.Dataset(bucket)
    with pytest.raises(yt.DataError, match="No TFRecord file matches"):
        yt.convert(f"{bucket}/*.tfrecord", f"{bucket}/data")


def test_large_files_go_in_parts_and_can_be_copied(bucket, monkeypatch):
    monkeypatch.setattr(buckets, "_PART_BYTES", 5 * 2**20)
    for data in (b"", b"data\r", np.random.default_rng(0).bytes(11 * 2**20)):
        files.write(f"{bucket}/x", data)
        files.copy(f"{bucket}/x", f"{bucket}/y", bucket)
        files.remove(f"{bucket}/x")
        assert list(files.listing(bucket)) == ["y"] and files.read(f"{bucket}/y") == data


def test_a_folder_marker_is_no_file(bucket):
    files.write(f"{bucket}/a/x", b"data")
    variable = "STORAGE_EMULATOR_HOST" if bucket.startswith("gs") else "AWS_ENDPOINT_URL"
    for marker in ("a/", "a/empty/"):
        url = f"{os.environ[variable]}/{urllib.parse.quote(f'{bucket[5:]}/{marker}')}"
        urllib.request.urlopen(urllib.request.Request(url, method="PUT")).close()
    found = files.matching(f"{bucket}/**")
    assert {path: info.is_folder for path, info in found.items()} == {
        f"{bucket}/a": True,
        f"{bucket}/a/empty": True,
        f"{bucket}/a/x": False,
    }


FORKING = """
import os, sys, obstore.store, yt8m_grain as yt
from yt8m_grain.stores import files
bucket = sys.argv[1]

def total(path):
    config = yt.DataConfig(path, 8, cache_bytes=0, max_quantized_value=2)
    return int(yt.collect(yt.load(config))["labels"].sum())

before = total(f"{bucket}/data")
if not os.fork():
    obstore.store.S3Store = obstore.store.GCSStore = None
    yt.convert(f"{bucket}/data", f"{bucket}/copy", progress=False)
    print(total(f"{bucket}/copy") == before, files.entry(f"{bucket}/absent"), flush=True)
    sys.exit()
print(os.wait()[1], total(f"{bucket}/copy") == before)
"""


def test_a_forked_child_reads_lists_and_writes_after_its_parent_has(bucket, stored):
    upload(stored, f"{bucket}/data")
    assert programs.run("-c", FORKING, bucket) == "True None\n0 True\n"


def test_real_files_are_converted_into_a_bucket_and_trained_on(bucket, real, command, tmp_path):
    assert command("convert", real / "yt8m-2018-frame", f"{bucket}/data").status == 0
    local = yt.convert(real / "yt8m-2018-frame", tmp_path / "data")
    settings = "global_batch_size=8", "num_sample_frames=4", "--steps=3", "--log-every=1"
    losses = []
    for number, path in enumerate([f"{bucket}/data", local.path]):
        run = f"--run-dir={tmp_path}/{number}"
        out = command("train", "frame", f"input_path={path}", *settings, run).out
        losses.append(re.findall(r"loss ([\d.]+)", out))
    assert losses[0] == losses[1] and len(losses[0]) == 3


def test_tables_arrays_globs_and_export_work_in_a_bucket(bucket, tmp_path):
    np.save(tmp_path / "a.npy", np.ones((2, 3), "f4"))
    (tmp_path / "t.csv").write_text("id,labels,x\na,4,a.npy\n")
    upload(tmp_path, f"{bucket}/in/deep")
    dataset = yt.convert_table(f"{bucket}/in/deep/t.csv", f"{bucket}/data")
    yt.export(dataset, f"{bucket}/back")
    assert yt.convert(f"{bucket}/back", f"{bucket}/again")[0]["x"].sum() == 6
    found = yt.convert(f"{bucket}/**/*.npy", f"{bucket}/arrays", labels=f"{bucket}/in/deep/t.csv")
    assert found.labels(0).tolist() == [4]


def test_a_run_folder_in_s3_is_refused_at_once(stored, command):
    result = command("train", "frame", f"input_path={stored}", "--run-dir=s3://videos/run")
    assert result.status == 1 and "cannot be a run folder" in result.err

"""Converting from and to `gs://` and `s3://`, against servers that start on 127.0.0.1."""

import json
import re
import uuid
from pathlib import Path

import botocore.auth
import botocore.awsrequest
import botocore.credentials
import numpy as np
import pytest

import yt8m_grain as yt
from tests import emulator, records, reference, s3_server
from yt8m_grain.stores import files, google, s3


@pytest.fixture(scope="module", params=["gs", "s3"])
def scheme(request):
    is_google = request.param == "gs"
    server = emulator.started() if is_google else s3_server.started(emulator.BUCKET)
    with server as address, pytest.MonkeyPatch.context() as patch:
        patch.setenv("STORAGE_EMULATOR_HOST" if is_google else "AWS_ENDPOINT_URL", address)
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


def test_large_files_go_in_parts_and_can_be_renamed(bucket, monkeypatch):
    for module, name in ((google, "_PART_BYTES"), (s3, "_PART_BYTES"), (s3, "_COPIED_PART_BYTES")):
        monkeypatch.setattr(module, name, 5 * 2**20)
    for data in (b"", b"data\r", np.random.default_rng(0).bytes(11 * 2**20)):
        files.write(f"{bucket}/x", data)
        files.rename(f"{bucket}/x", f"{bucket}/y")
        assert list(files.listing(bucket)) == ["y"] and files.read(f"{bucket}/y") == data


def test_tables_arrays_globs_and_export_work_in_a_bucket(bucket, tmp_path):
    np.save(tmp_path / "a.npy", np.ones((2, 3), "f4"))
    (tmp_path / "t.csv").write_text("id,labels,x\na,4,a.npy\n")
    upload(tmp_path, f"{bucket}/in/deep")
    dataset = yt.convert_table(f"{bucket}/in/deep/t.csv", f"{bucket}/data")
    yt.export(dataset, f"{bucket}/back")
    assert yt.convert(f"{bucket}/back", f"{bucket}/again")[0]["x"].sum() == 6
    found = yt.convert(f"{bucket}/**/*.npy", f"{bucket}/arrays", labels=f"{bucket}/in/deep/t.csv")
    assert found.labels(0).tolist() == [4]


def test_an_upload_that_arrives_damaged_is_removed(web, monkeypatch):
    def answer(handler):
        handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        return handler.reply(200, json.dumps({"size": 4, "md5Hash": "other"}).encode())

    web.fault = answer
    monkeypatch.setattr(web.RequestHandlerClass, "do_DELETE", web.RequestHandlerClass.do_GET, False)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", web.address)
    with pytest.raises(OSError, match="damaged on its way"):
        files.write("gs://videos/x", b"data")
    assert [method for method, *_ in web.seen] == ["POST", "POST", "DELETE"]


def test_s3_requests_are_signed_with_a_profile_for_the_buckets_region(web, tmp_path, monkeypatch):
    (tmp_path / "config").write_text(
        f"[profile lab]\nendpoint_url = {web.address}\nregion = us-west-2\n"
        "aws_access_key_id = KEY\naws_secret_access_key = made-up\n"
    )
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.address)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "lab")
    web.once("", lambda handler: handler.reply(301, headers={"x-amz-bucket-region": "eu-west-1"}))
    (web.folder / "videos").mkdir()
    (web.folder / "videos/é +").write_text("data")
    assert files.read("s3://videos/é +") == b"data"
    first, second = (headers for *_, headers in web.seen)
    assert "Credential=KEY/" in first["Authorization"] and "/us-west-2/" in first["Authorization"]
    signed = {name: second[name] for name in ("X-Amz-Date", "X-Amz-Content-SHA256")}
    request = botocore.awsrequest.AWSRequest("GET", f"{web.address}/videos/%C3%A9%20%2B", signed)
    request.context["timestamp"] = second["X-Amz-Date"]
    keys = botocore.credentials.Credentials("KEY", "made-up")
    signer = botocore.auth.S3SigV4Auth(keys, "s3", "eu-west-1")
    text = signer.string_to_sign(request, signer.canonical_request(request))
    assert second["Authorization"].endswith(signer.signature(text, request))


def test_a_run_folder_in_s3_is_refused_at_once(stored, command):
    result = command("train", "frame", f"input_path={stored}", "--run-dir=s3://videos/run")
    assert result.status == 1 and "cannot be a run folder" in result.err

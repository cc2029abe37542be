"""`download`, from a mirror on 127.0.0.1. Google's own addresses are only compared as strings."""

import hashlib
import io
import json
import shutil
import tarfile

import pytest

import yt8m_grain as yt
from tests import records, web_server
from yt8m_grain.conversion.download import partitions

# In the order of Google's script, which is not that of the names.
NAMES = {"aa": 0, "aB": 27, "a0": 52, "Ba": 1674}
PLAN = "2/download_plans/frame_train.json"


@pytest.fixture
def mirror(web, videos, tmp_path):
    """Four files, and the dataset that Google's script and `convert` would make of them."""
    plan = {}
    for (letters, number), path in zip(NAMES.items(), records.write_shards(tmp_path, videos, 4)):
        for copy in (
            web.folder / f"2/frame/train/train{letters}.tfrecord",
            tmp_path / f"raw/train{number:04d}.tfrecord",
        ):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
        plan[f"train{letters}.tfrecord"] = hashlib.md5(path.read_bytes()).hexdigest()
    (web.folder / PLAN).parent.mkdir()
    (web.folder / PLAN).write_text(json.dumps({"files": dict(sorted(plan.items()))}))
    (web.folder / "2/vocabulary.csv").write_text("Index,Name\n3,Concert\n49,Dance\n")
    return yt.convert(tmp_path / "raw", tmp_path / "expected")


@pytest.fixture
def download(web, command, tmp_path):
    def run(*flags, partition="2/frame/train"):
        return command("download", partition, tmp_path / "data", f"--mirror={web.address}", *flags)

    return run


@pytest.mark.parametrize("flags", [[], ["--workers=2"]])
def test_it_gives_what_the_script_and_convert_give(mirror, download, web, tmp_path, flags):
    result = download(*flags)
    assert result.status == 0 and "Warning" not in result.err
    dataset = yt.Dataset(tmp_path / "data")
    assert dataset.fingerprint == mirror.fingerprint and dataset.vocabulary.names[3] == "Concert"
    assert dataset.manifests[0].origin.sources == mirror.manifests[0].origin.sources
    assert len(web.fetched("tfrecord")) == 4
    assert download().status == 0 and not web.seen
    assert "holds another dataset" in download("--shard=1,2").err


def test_a_subset_is_the_scripts(mirror, download, web):
    parts = []
    for shard in ("1,2", "2,2"):
        assert "Warning" not in download(f"--shard={shard}", "--overwrite").err
        parts.append({name.rpartition("/")[2] for name in web.fetched("tfrecord")})
    assert len(parts[0] | parts[1]) == 4
    assert [{int(hashlib.md5(n.encode()).hexdigest(), 16) % 2 for n in p} for p in parts] == [
        {0},
        {1},
    ]
    assert "Give X,Y" in download("--shard=0,2").err


def test_a_wrong_md5_is_retried_and_only_the_rest_is_fetched_later(
    mirror, download, web, tmp_path, command
):
    other = (web.folder / "2/frame/train/trainaa.tfrecord").read_bytes()
    web.once("trainaB", lambda handler: handler.reply(200, other), times=10**6)
    result = download()
    assert result.status == 1 and "trainaB.tfrecord, its MD5 is" in result.err
    assert "unfinished, and of 2/frame/train" in download(partition="audioset/eval").err
    with web_server.serving(web.folder) as second:
        second.once("trainaB", lambda handler: handler.reply(200, other))
        words = "download", "2/frame/train", tmp_path / "data", f"--mirror={second.address}"
        assert command(*words).status == 0
        assert second.fetched("tfrecord") == ["/2/frame/train/trainaB.tfrecord"] * 2
    assert yt.Dataset(tmp_path / "data").fingerprint == mirror.fingerprint


def test_the_space_is_checked_first(mirror, download, web, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=50_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "which has 50.0kB free" in download().err and not web.fetched("tfrecord")


def test_a_plain_server_will_do_and_the_vocabulary_may_be_missing(mirror, download, web):
    (web.folder / "2/vocabulary.csv").unlink()
    web.fault = lambda handler: handler.command == "HEAD" and handler.reply(501)
    result = download()
    assert result.status == 0 and "gets no vocabulary" in result.err


def test_names_and_redirects_lead_nowhere_else(mirror, download, web, tmp_path):
    with web_server.serving(web.folder) as other:
        web.once("tfrecord", lambda h: h.reply(302, headers={"Location": other.address + h.name}))
        assert "status 302" in download().err and not other.seen
    (web.folder / PLAN).write_text(json.dumps({"files": {"../aa.tfrecord": "0" * 32}}))
    assert "not the name and the MD5" in download().err


def test_audioset_is_converted_in_order_of_name(real, download, web, tmp_path):
    chosen = [real / f"audioset/{name}.tfrecord" for name in ("Aa", "-0", "AA")]
    (web.folder / "audioset").mkdir()
    with tarfile.open(web.folder / "audioset/features.tar.gz", "w:gz") as archive:
        for path in chosen:
            archive.add(path, f"audioset_v1_embeddings/eval/{path.name}")
        archive.add(real / "audioset/A0.tfrecord", "audioset_v1_embeddings/bal_train/A0.tfrecord")
        archive.addfile(
            tarfile.TarInfo("audioset_v1_embeddings/eval/../../x.tfrecord"), io.BytesIO()
        )
    names = real / "vocabulary/audioset_class_labels_indices.csv"
    shutil.copy(names, web.folder / "audioset/class_labels_indices.csv")
    web.once("tar.gz", lambda handler: handler.reply(200, bytes(len(handler.content()[1]))))
    assert download(partition="audioset/eval").status == 0
    dataset = yt.Dataset(tmp_path / "data")
    assert dataset.fingerprint == yt.convert(chosen, tmp_path / "expected").fingerprint
    assert len(dataset.vocabulary) == 527 and not list(tmp_path.rglob("x.tfrecord"))


def test_googles_addresses():
    assert partitions.addresses("3/frame/validate", "eu")[:3] == (
        "https://storage.googleapis.com/data.yt8m.org/3/download_plans/frame_validate.json",
        "https://storage.googleapis.com/eu.data.yt8m.org/3/frame/validate",
        "https://research.google.com/youtube8m/csv/2/vocabulary.csv",
    )
    assert partitions.addresses("1/video_level/test", "us")[:3] == (
        "https://storage.googleapis.com/data.yt8m.org/1/download_plans/video_level_test.json",
        "https://storage.googleapis.com/us.data.yt8m.org/1/video_level/test",
        None,
    )
    root = "https://storage.googleapis.com/asia_audioset/youtube_corpus/v1"
    assert partitions.addresses("audioset/eval", "asia")[1:3] == (
        f"{root}/features/features.tar.gz",
        f"{root}/csv/class_labels_indices.csv",
    )
    with pytest.raises(yt.DataError, match="Did you mean '2/frame/train'"):
        partitions.addresses("2/frames/train", "us")

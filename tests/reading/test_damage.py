"""Damage after conversion gives an error that names the file, never wrong values."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import yt8m_grain as yt
from tests import programs, records, reference


@pytest.fixture
def copy(stored, tmp_path):
    return Path(shutil.copytree(stored, tmp_path / "data"))


def swap(path):
    other = next(path.parent.glob(path.name[:-16].rsplit("-", 2)[0] + "-00002*"))
    assert path.stat().st_size == other.stat().st_size
    shutil.copy(other, path)


HARM = {
    "flipped": lambda path: records.flip(path, 300),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "missing": Path.unlink,
    "swapped": swap,
}


@pytest.mark.parametrize(
    ("pattern", "harm"),
    [
        *((pattern, harm) for pattern in ("videos-00001*", "segments-00001*") for harm in HARM),
        *(("index-*", harm) for harm in ("flipped", "cut", "missing")),
    ],
)
def test_verify_and_load_name_the_bad_file(copy, config, command, pattern, harm):
    assert command("verify", copy).status == 0
    HARM[harm](path := next(copy.glob(pattern)))
    result = command("verify", copy)
    assert result.status == 1
    assert [line.split()[0] for line in result.out.splitlines()] == [str(path)]
    with pytest.raises(yt.DataError, match=path.name):
        list(yt.load(config(input_path=copy, segment_labels="segments" in pattern, dtype="uint8")))


def test_verify_lists_every_bad_file(copy, command):
    for path in copy.glob("videos-*"):
        records.flip(path, -1)
    assert len(command("verify", copy).out.splitlines()) == 4


@pytest.mark.parametrize("harm", ["missing", "emptied"])
def test_a_shard_that_goes_bad_after_load_is_named(copy, config, harm):
    batches = yt.load(config(input_path=copy))
    path = next(copy.glob("videos-00002*"))
    path.unlink() if harm == "missing" else path.write_bytes(b"")
    with pytest.raises(yt.DataError, match=path.name):
        list(batches)


def test_a_newer_format_says_to_upgrade_and_an_edited_manifest_is_damaged(copy):
    manifest = json.loads((copy / "manifest.json").read_text())
    for change, message in (({"version": 4}, "Upgrade"), ({"num_videos": 3}, "damaged")):
        (copy / "manifest.json").write_text(json.dumps(manifest | change))
        with pytest.raises(yt.DataError, match=message):
            yt.Dataset(copy)


@settings(max_examples=150)
@given(seed=st.integers(0, 2**32))
def test_any_damage_gives_the_right_values_or_a_data_error(wide, config, tmp_path_factory, seed):
    rng = np.random.default_rng(seed)
    copy = Path(shutil.copytree(wide, tmp_path_factory.mktemp("damaged") / "data"))
    path = rng.choice(
        sorted(copy.glob(["videos*", "segments*", "index*", "manifest*"][rng.integers(4)]))
    )
    data = bytearray(path.read_bytes())
    start, length = rng.integers(len(data.rstrip(b"\0"))), rng.choice([1, 1, 8, 500])
    data[start : start + length] = rng.bytes(length * rng.choice([1, 1, 1, 0]))
    path.write_bytes(data)
    settings = {
        "segment_labels": "segments" in path.name,
        "include_video_id": True,
        "dtype": "uint8",
    }
    try:
        found = yt.collect(yt.load(config(input_path=copy, **settings)))
    except yt.DataError as error:
        assert path.name in str(error)
    else:
        reference.assert_same(found, yt.collect(yt.load(config(input_path=wide, **settings))))
    shutil.rmtree(copy)


def test_damage_in_any_block_of_a_long_record_is_noticed(wide, config, tmp_path):
    copy = Path(shutil.copytree(wide, tmp_path / "data"))
    path = next(copy.glob("videos-00000*"))
    for block in range(1, 10):
        records.flip(path, block * 2**16 + 24)  # The first byte after the block's header.
        with pytest.raises(yt.DataError, match=f"{path.name}, record .* damaged"):
            list(yt.Dataset(copy))
        records.flip(path, block * 2**16 + 24)


def test_copying_good_files_over_a_dataset_that_is_being_read_does_no_harm(copy, stored):
    program = f"""
import pathlib, shutil, yt8m_grain as yt
batches = yt.load(yt.DataConfig({str(copy)!r}, 8, include_video_id=True, max_quantized_value=2))
before = yt.collect(batches)
for path in pathlib.Path({str(copy)!r}).iterdir():
    path.write_bytes(b"")
try:
    yt.collect(batches)
except yt.DataError as error:
    print("cut short" in str(error))
shutil.copytree({stored!r}, {str(copy)!r}, dirs_exist_ok=True)
print(all((value == before[key]).all() for key, value in yt.collect(batches).items()))
"""
    assert programs.run("-c", program) == "True\nTrue\n"


def test_running_out_of_descriptors_is_not_blamed_on_the_data(stored):
    program = f"""
import contextlib, os, yt8m_grain as yt
yt.Dataset({stored!r})[0]
dataset = yt.Dataset({stored!r})
with contextlib.suppress(OSError):
    while True:
        os.dup(1)
for read in (lambda: dataset[0], lambda: yt.Dataset({stored!r})):
    try:
        read()
    except yt.DataError as error:
        print(error)
"""
    lines = programs.run("-c", program, limit="-n 256").splitlines()
    assert len(lines) == 2
    assert all("ulimit -n" in line and "convert" not in line for line in lines)


def test_4000_shards_load_with_256_descriptors(tmp_path):
    examples = ({"id": n, "x": np.float32([n])} for n in range(4000))
    assert len(yt.write(examples, tmp_path / "data", shard_bytes=1).shard_paths) == 4000
    program = f"""
import yt8m_grain as yt
config = yt.DataConfig({str(tmp_path / "data")!r}, 1000, shuffle=True, num_workers=8, num_epochs=3)
print(sorted(yt.collect(yt.load(config))["video_matrix"].ravel()) == sorted([*range(4000)] * 3))
"""
    assert programs.run("-c", program, limit="-n 256") == "True\n"
    shutil.rmtree(tmp_path / "data")

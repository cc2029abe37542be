"""No query and no user part of a URL is stored or shown, and the cache is private."""

import os
import shutil
import stat

import pytest

import yt8m_grain as yt
from tests import records
from yt8m_grain.reading.cache import filling, storage
from yt8m_grain.runtime import mappings

SECRET = "hunter2"


def signed(web, name):
    return f"{with_password(web, name)}?Signature={SECRET}&Expires=1"


def with_password(web, name):
    return f"{web.address.replace('//', f'//me:{SECRET}@')}/{name}"


def assert_kept_secret(folder, *texts):
    assert [text for text in texts if SECRET in text] == []
    stored = [path for path in folder.rglob("*") if path.is_file()]
    assert stored and [path for path in stored if SECRET.encode() in path.read_bytes()] == []


def test_signed_sources_and_tables_leave_no_trace(web, tmp_path, command):
    videos = [{"id": f"v{n}", "x": [float(n)] * 8} for n in range(4)]
    records.write(web.folder / "raw", videos)
    (web.folder / "labels.csv").write_text("id,labels\nv0,cat\nv1,dog\nv2,cat\nv3,dog\n")
    (web.folder / "names.txt").write_text("cat\ndog\n")
    tables = "--labels", signed(web, "labels.csv"), "--vocabulary", signed(web, "names.txt")
    source, out = signed(web, "raw"), tmp_path / "out"
    results = [
        command("inspect", source, *tables),
        command("inspect", source, *tables, "--json"),
        command("convert", source, out / "whole", *tables),
        command("convert", source, out / "whole", *(w.replace("=1", "=2") for w in tables)),
        command("convert", source, out / "unfinished", *tables, "--features", "absent"),
        command("convert", source, out / "refused", "--labels", signed(web, "absent.csv")),
    ]
    assert [result.status for result in results] == [0, 0, 0, 0, 1, 1]
    assert_kept_secret(out, *(result.out + result.err for result in results))


def test_a_servers_refusal_does_not_repeat_the_signature(web):
    web.fault = lambda handler: handler.reply(403, f"wrong signature in {handler.query}".encode())
    with pytest.raises(yt.DataError, match="403") as caught:
        yt.Vocabulary.from_csv(signed(web, "names.txt"))
    assert SECRET not in str(caught.value)


def test_a_password_reaches_neither_the_cache_nor_any_output(
    web, stored, config, tmp_path, command
):
    shutil.copytree(stored, web.folder / "data")
    url, cache = with_password(web, "data"), tmp_path / "cache"
    made = config(input_path=url, cache_dir=cache, max_frames=2, num_epochs=2)
    loader = yt.load(made)
    assert len(yt.collect(loader)["labels"]) == 74 and filling.flush(30)
    results = [command(name, url) for name in ("inspect", "verify", "show")]
    results += [command("cache", "--cache-dir", cache), command("verify", f"{url}/absent")]
    shown = repr(made), str(loader), repr(yt.Dataset(url))
    assert_kept_secret(cache, *shown, *(result.out + result.err for result in results))
    modes = {(p.is_dir(), stat.S_IMODE(p.stat().st_mode)) for p in [cache, *cache.rglob("*")]}
    assert modes == {(True, 0o700), (False, 0o600)}


def test_the_default_cache_is_used_only_on_a_local_disk(
    uploaded, stored, config, monkeypatch, capsys
):
    monkeypatch.setattr(mappings, "is_local_folder", lambda folder: False)
    made = config(input_path=uploaded(stored), max_frames=2, num_epochs=2)
    assert len(yt.collect(yt.load(made))["labels"]) == 74 and filling.flush(30)
    assert not os.path.exists(storage.root_of(None))
    assert "Set cache_dir" in capsys.readouterr().err

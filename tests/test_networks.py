"""Datasets on a web server, and networks that are slow or flaky but working."""

import datetime
import json
import shutil
import signal
import threading
import time

import pytest
from google.oauth2.credentials import Credentials

import yt8m_grain as yt
from tests import programs, records, reference
from yt8m_grain.runtime import threads
from yt8m_grain.stores import files, google, policy


@pytest.fixture
def url(web, wide):
    shutil.copytree(wide, web.folder / "a b")
    return f"{web.address}/a b"


@pytest.fixture
def check(url, wide, config):
    def run(**settings):
        settings |= {"shuffle": True, "num_sample_frames": 9}
        remote = yt.collect(yt.load(config(input_path=url, **settings)))
        reference.assert_same(remote, yt.collect(yt.load(config(input_path=wide, **settings))))

    return run


def test_a_web_server_serves_a_dataset_and_is_never_listed_or_written(
    check, url, web, command, tmp_path
):
    check()
    assert command("verify", url).status == command("inspect", url).status == 0
    assert command("export", url, tmp_path / "back").status == 0
    assert all((web.folder / name[1:]).is_file() for name in web.fetched(""))
    assert "only read" in command("convert", tmp_path / "back", f"{url}2").err
    assert "does not exist" in command("show", f"{url}2").err
    web.fault = lambda h: h.reply(200, (web.folder / h.name[1:]).read_bytes())
    with pytest.raises(yt.DataError, match="answers Range requests"):
        check(cache_bytes=0)


def wrong(handler):
    status, body, headers = handler.content()
    return handler.reply(status, bytes(len(body)), headers)


def short(handler):
    status, body, headers = handler.content()
    return handler.reply(status, body[: len(body) // 2], headers)


def shifted(handler):
    return handler.reply(206, handler.content()[1], {"Content-Range": "bytes 7-8/9"})


FAULTS = {
    "wrong": (wrong, 1),
    "short": (short, 1),
    "no length": (lambda h: h.reply(*h.content(), has_length=False), 10**6),
    "dropped": (lambda h: h.reply(*h.content(), sent=100), 2),
    "shifted": (shifted, 2),
}


@pytest.mark.parametrize("cache_bytes", [None, 0])
@pytest.mark.parametrize("kind", FAULTS)
def test_a_bad_reply_is_fetched_again(check, web, kind, cache_bytes):
    web.once("", *FAULTS[kind])
    check(cache_bytes=cache_bytes)


@pytest.mark.parametrize("kind", FAULTS)
def test_a_bad_reply_spoils_no_conversion(web, videos, stored, tmp_path, kind):
    raw = records.write_shards(web.folder, videos, 2)
    answer, times = FAULTS[kind]
    web.once("", answer, times + 1)  # The survey of the labels reads them first.
    sources = [f"{web.address}/{path.name}" for path in raw]
    dataset = yt.convert(sources, tmp_path / "data", skip_bad_videos=True)
    assert dataset.fingerprint == yt.Dataset(stored).fingerprint


def test_a_file_that_is_really_short_is_blamed(check, web):
    shard = next(web.folder.glob("*/videos-*"))
    shard.write_bytes(shard.read_bytes()[:5000])
    with pytest.raises(yt.DataError, match=f"{shard.name} cannot be read: the file is cut short"):
        check()


def test_a_line_that_always_breaks_is_resumed(check, web, impatient):
    web.once("videos", lambda h: h.reply(*h.content(), sent=200_000), 10**6)
    check()


def test_a_slow_line_is_no_stall(check, web, impatient, monkeypatch):
    monkeypatch.setattr(policy, "_SILENT_SECONDS", 0.9)
    web.once("videos", lambda h: h.reply(*h.content(), pause=0.25), 10**6)
    check()


def test_a_slow_upload_is_no_stall(web, impatient, monkeypatch):
    def slowly(handler):
        size = left = int(handler.headers["Content-Length"])
        while left:
            left -= len(handler.rfile.read(min(left, 2**17)))
            time.sleep(0.03)
        return handler.reply(200, json.dumps({"size": size}).encode())

    web.fault = slowly
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", web.address)
    files.write("gs://videos/x", bytes(2**23))
    assert len(web.seen) == 1


def test_a_reader_that_is_slow_is_no_stall(web, impatient):
    (web.folder / "x").write_bytes(bytes(2**26))
    with files.open_file(f"{web.address}/x") as file:
        file.read(1)
        time.sleep(1.5)
        assert len(file.read()) == 2**26 - 1
    assert len(web.seen) == 1


SUSPENDED = """
import sys
from yt8m_grain.stores import files, policy
policy.STALL_SECONDS = 2
print(files.read(sys.argv[1]))
"""


def test_time_in_which_the_process_did_not_run_is_no_stall(web):
    (web.folder / "x").write_text("whole")
    answer = threading.Event()
    web.fault = lambda handler: not answer.wait()
    with programs.started("-c", SUSPENDED, f"{web.address}/x") as process:
        programs.wait_until(lambda: web.seen)
        process.send_signal(signal.SIGSTOP)
        time.sleep(2.5)
        process.send_signal(signal.SIGCONT)
        time.sleep(0.2)
        answer.set()
        assert programs.finish(process) == "b'whole'\n"


def test_a_straggler_gets_a_second_request(url, web, monkeypatch):
    monkeypatch.setattr(policy, "_SILENT_SECONDS", 10**6)
    monkeypatch.setattr(policy, "STALL_SECONDS", 20)
    dataset = yt.Dataset(url, cache_bytes=0)
    for _ in range(60):
        expected = dataset[0]["id"]
    never = threading.Event()
    web.fetched("")
    web.once("videos", lambda handler: never.wait())
    assert dataset[0]["id"] == expected and len(web.fetched("")) == 2
    never.set()


def test_a_failure_to_start_a_thread_reaches_whoever_waits(url, config, wide, monkeypatch):
    start = threading.Thread.start

    def failing(thread):
        if thread.name == "yt8m-grain-cache":
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", failing)
    batches = (iter(yt.load(config(input_path=path))) for path in (url, wide))
    reference.assert_same(*map(next, batches))


def test_conversion_goes_through_the_proxy(web, videos, tmp_path, monkeypatch):
    """The source's own port is closed, so only the proxy can have served it."""
    (path,) = records.write_shards(web.folder, videos, 1)
    closed = google.GoogleStore().endpoint
    monkeypatch.setenv("HTTP_PROXY", web.address)
    assert len(yt.convert(f"{closed}/{path.name}", tmp_path / "data")) == 37


@pytest.fixture
def signed_in(web, monkeypatch):
    """Cloud Storage and its token service on `web`. Only the latest token is accepted."""
    state = {"token": 0, "lifetime": 3600, "drops": 0}

    def answer(handler):
        if handler.name != "/token":
            is_signed = handler.headers["Authorization"] == f"Bearer t{state['token']}"
            return not is_signed and handler.reply(401)
        handler.rfile.read(int(handler.headers["Content-Length"]))
        if state["drops"]:
            state["drops"] -= 1
            handler.close_connection = True
            return True
        state["token"] += 1
        grant = {"access_token": f"t{state['token']}", "expires_in": state["lifetime"]}
        return handler.reply(200, json.dumps(grant).encode())

    web.fault = answer
    (web.folder / "videos").mkdir()
    (web.folder / "videos/x").write_text("data")
    made_up = dict.fromkeys(["refresh_token", "client_id", "client_secret"], "made-up")
    credentials = Credentials(None, token_uri=f"{web.address}/token", **made_up)
    monkeypatch.setattr(google, "_GOOGLE", web.address)
    monkeypatch.setattr(google, "_default_credentials", lambda: credentials)
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    monkeypatch.setenv(google.BILLING_PROJECT, f"made-up-{datetime.datetime.now():%s%f}")
    return state


def read_at_once():
    return set(threads.overlap(files.read, ["gs://videos/x"] * 16, 16))


def test_a_token_is_renewed_once_for_all_and_again_after_a_401(signed_in, web):
    signed_in["drops"] = 1
    assert read_at_once() == {b"data"} and signed_in["token"] == 1
    assert web.seen[-1][2]["x-goog-user-project"].startswith("made-up")
    signed_in["token"] = 10
    assert read_at_once() == {b"data"} and signed_in["token"] == 11


def test_a_token_that_still_works_outlasts_a_failed_renewal(signed_in, monkeypatch):
    from yt8m_grain.stores import renewal

    monkeypatch.setattr(renewal, "_RETRY_SECONDS", 0)
    signed_in["lifetime"] = 100
    files.read("gs://videos/x")
    signed_in["drops"] = 1000
    programs.wait_until(lambda: read_at_once() == {b"data"} and signed_in["drops"] < 999)
    assert signed_in["token"] == 1


def test_a_full_stderr_does_not_stop_loading(url):
    code = (
        "import os, sys, yt8m_grain as yt; os.dup2(os.open('/dev/full', os.O_WRONLY), 2); "
        "print(len(list(yt.load(yt.DataConfig(sys.argv[1], 7)))))"
    )
    assert programs.run("-c", code, url) == "2\n"

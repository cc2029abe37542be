"""Fixtures that every test file shares. Tests run on 8 CPU devices."""

import os

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "8"
os.environ["EPATH_USE_TF"] = "0"
os.environ["KERAS_BACKEND"] = "jax"
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"

import collections
import shutil
import socket
import subprocess
import uuid
from pathlib import Path
from unittest import mock

import hypothesis
import jax
import pytest

import yt8m_grain as yt
from benchmarks import bucket
from tests import emulator, records, web_server
from tests.programs import ROOT
from yt8m_grain import cli
from yt8m_grain.reading.sources.shards import Shards
from yt8m_grain.runtime.jit import compiling
from yt8m_grain.stores import retry

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.reference")

Outcome = collections.namedtuple("Outcome", "status out err")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip each test that starts a process")


@pytest.fixture(scope="session", autouse=True)
def no_process_if_quick(request):
    def skip(*_, **__):
        pytest.skip("It starts a process.")

    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("--quick"):
            patch.setattr(compiling, "compile_beside", lambda kernels: None)
            patch.setattr(subprocess.Popen, "__init__", skip)
        yield


@pytest.fixture(scope="session", autouse=True)
def no_real_store():
    """Unless a test starts a server, a request to a store finds a closed port on 127.0.0.1."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with mock.patch.dict(os.environ, bucket.environment_for(address), clear=True):
            yield


@pytest.fixture
def web(tmp_path):
    """A web server on 127.0.0.1 for a folder of its own, whose faults a test can choose."""
    with web_server.serving(tmp_path / "www") as server:
        yield server


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(retry, "STALL_SECONDS", 1.0)


@pytest.fixture(scope="session", autouse=True)
def eight_devices():
    assert jax.device_count() == 8


@pytest.fixture(autouse=True)
def own_cache_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / uuid.uuid4().hex))


@pytest.fixture(scope="session")
def real():
    """The folder of real sample files."""
    folder = Path(os.environ.get("YT8M_GRAIN_DATA", ROOT / "../shared/data")).resolve()
    if not (folder / "yt8m-2018-video").is_dir():
        reason = f"The real sample files are not in {folder}. Set YT8M_GRAIN_DATA."
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    return folder


@pytest.fixture(scope="session")
def converted(real, tmp_path_factory):
    """Gives the dataset made of the real files that match a glob."""
    made = {}

    def convert(pattern):
        if pattern not in made:
            made[pattern] = yt.convert(real / pattern, tmp_path_factory.mktemp("real")).path
        return made[pattern]

    return convert


@pytest.fixture(scope="session")
def videos():
    return [records.video(number) for number in range(37)]


@pytest.fixture(scope="session")
def stored(videos, tmp_path_factory):
    """`videos` as a dataset of four shards. Copy it before damaging it."""
    folder = tmp_path_factory.mktemp("stored")
    records.write_shards(folder / "raw", videos, 4)
    return yt.convert(folder / "raw", folder / "data", shard_bytes=1).path


@pytest.fixture(scope="session")
def config(stored):
    """Makes a config for `stored`."""

    def make(**settings):
        usual = {"input_path": stored, "global_batch_size": 8, **records.SETTINGS}
        return yt.DataConfig(**usual | settings)

    return make


@pytest.fixture(scope="session")
def wide_videos():
    """Videos of the release's size, whose records span up to six 64 KiB blocks."""
    return [records.video(number, records.OFFICIAL) for number in range(14)]


@pytest.fixture(scope="session")
def wide(wide_videos, tmp_path_factory):
    """`wide_videos` as a dataset of several shards."""
    return yt.write(wide_videos, tmp_path_factory.mktemp("wide"), shard_bytes=2**19).path


@pytest.fixture(scope="module")
def buckets(tmp_path_factory):
    """A read-only server on 127.0.0.1 that gets every `gs://` request, and its folder."""
    folder = tmp_path_factory.mktemp("buckets")
    with bucket.serving(folder, latency=0.002) as server:
        yield server, folder


@pytest.fixture(scope="module")
def moto():
    with emulator.started() as address:
        yield address


@pytest.fixture
def served(buckets):
    """The server, with no faults, and with its counters at zero."""
    buckets[0].fail()
    buckets[0].counters()
    return buckets[0]


@pytest.fixture
def uploaded(buckets, served):
    """Copies a folder into a bucket, and gives its URL. With a URL, it replaces what is there."""

    def upload(folder, url=None):
        url = url or f"gs://videos/{uuid.uuid4().hex}"
        shutil.rmtree(target := buckets[1] / url.removeprefix("gs://"), ignore_errors=True)
        shutil.copytree(folder, target)
        return url

    return upload


@pytest.fixture
def fetched(monkeypatch):
    """The table and the record numbers of each read."""
    calls, locate = [], Shards.locate

    def noting(self, ranges, route):
        table = "video" if self.paths[0].endswith(".array_record") else "segment"
        calls.append((table, sorted(set(ranges.owners.tolist()))))
        return locate(self, ranges, route)

    monkeypatch.setattr(Shards, "locate", noting)
    return calls


@pytest.fixture
def raw(videos, tmp_path):
    """`videos` as four TFRecord files of this test's own."""
    return records.write_shards(tmp_path / "raw", videos, 4)


@pytest.fixture
def command(capsys):
    """Runs `yt8m-grain` in this process, which saves the seconds that a start takes."""

    def run(*words):
        capsys.readouterr()
        status = cli.main([str(word) for word in words])
        return Outcome(status, *capsys.readouterr())

    return run

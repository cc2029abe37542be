"""The code in the README and the docs runs: the README's from an installed package."""

import doctest
import importlib
import os
import pkgutil
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import yt8m_grain as yt
from examples import synthetic
from tests import programs
from tests.programs import ROOT


def blocks_of(page):
    """The language and the code of each block that runs. A `console` block is only shown."""
    return re.findall(r"^```(python|sh)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL | re.M)


def python_of(page):
    return "\n".join(code for language, code in blocks_of(page) if language == "python")


@pytest.fixture(scope="module")
def raw_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("official")
    for seed, split in enumerate(["train", "validate"]):
        (path,) = synthetic.write_tfrecords(str(folder), 24, 1, "segment", seed)
        shutil.move(path, folder / f"{split}0000.tfrecord")
    return folder


def wheel(tmp_path):
    """Built from the source archive, as a release would be."""
    clutter = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    copy = shutil.copytree(ROOT, tmp_path / "source", ignore=clutter)
    programs.run("-m", "build", "--no-isolation", cwd=copy)
    return next(copy.glob("dist/*.whl"))


FROM_THE_WHEEL = """
import sys, yt8m_grain.cli
for words in ("convert table.csv data/table", "export data/train exported"):
    assert yt8m_grain.cli.main(words.split()) == 0
print(all("/site/" in m.__file__ for n, m in sys.modules.items() if n.startswith("yt8m_grain")))
"""


def test_the_readme_a_table_and_export_run_from_the_wheel(raw_folder, tmp_path):
    offline = "--no-deps", "--no-index", "--target", tmp_path / "site"
    programs.run("-m", "pip", "install", *offline, wheel(tmp_path))
    shutil.copytree(raw_folder, tmp_path / "raw")
    np.save(tmp_path / "a.npy", np.ones((2, 3)))
    (tmp_path / "table.csv").write_text("id,labels,x\na,1,a.npy\n")
    (tmp_path / "readme.py").write_text(python_of("README.md") + FROM_THE_WHEEL)
    out = programs.run("readme.py", cwd=tmp_path, PYTHONPATH=str(tmp_path / "site"))
    shapes, table, *_, exported, is_from_the_wheel = out.splitlines()
    assert shapes == "(128, 30, 1152) (128, 3862)"
    assert table == f"{tmp_path}/data/table: 1 videos in 1 shards"
    assert (exported, is_from_the_wheel) == ("exported: 1 TFRecord files", "True")
    for name in ("py.typed", "configs/video_2017.yaml", "train/models.py", "../bin/yt8m-grain"):
        assert (tmp_path / "site/yt8m_grain" / name).exists()
    assert (tmp_path / f"site/yt8m_grain-{yt.__version__}.dist-info").exists()


@pytest.fixture
def workplace(raw_folder, tmp_path, monkeypatch):
    """The working directory, with the files that the docs assume."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copytree(raw_folder, "raw")
    for split in ("train", "validate"):
        yt.convert(f"raw/{split}*", f"data/{split}")
    Path("vocabulary.csv").write_text("Index,Name\n3,Concert\n7,Dance\n")
    Path("held_out.txt").write_text("1-0\n1-1\n")


@pytest.mark.parametrize(
    ("page", "made"),
    [
        ("tutorial.md", "submission.csv"),
        ("recipes.md", "video.png"),
        ("own-data.md", "data/own/manifest.json"),
        ("training.md", "submission.csv"),
        ("loops.md", "weeks/02/manifest.json"),
        ("architecture.md", None),
        ("format.md", None),
    ],
)
def test_the_docs_run_and_their_assertions_hold(page, made, workplace, command):
    assert "assert " in python_of(f"docs/{page}")
    names = {}
    for language, code in blocks_of(f"docs/{page}"):
        if saved := re.match(r"# (\w+\.py)\n", code):
            Path(saved[1]).write_text(code)
        elif language == "python":
            exec(compile(code, page, "exec"), names)
        elif page != "own-data.md":  # Its commands are for files of the reader's own.
            for line in code.replace("\\\n", "").splitlines():
                result = command(*shlex.split(line, comments=True)[1:])
                assert result.status == 0, result.err
    assert made is None or Path(made).exists()


def test_the_examples_in_help_run(workplace):
    runner, names = doctest.DocTestRunner(), {"np": np, "os": os, "yt": yt}
    for name in (
        "yt8m_grain",
        *(m.name for m in pkgutil.walk_packages(yt.__path__, "yt8m_grain.")),
    ):
        if not name.endswith("__main__"):
            for test in doctest.DocTestFinder().find(
                importlib.import_module(name), extraglobs=names
            ):
                runner.run(test)
    assert runner.failures == 0 and runner.tries > 30


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else [""]
            assert anchor in [
                re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles
            ], (page.name, anchor)

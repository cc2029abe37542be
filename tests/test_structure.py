"""Imports point one way, and the public names are these."""

import ast
import dataclasses

import pytest

import yt8m_grain as yt
from tests.programs import ROOT

# From the bottom up. A module may import only from its own layer and those before it.
LAYERS = [
    "errors",
    "io",
    "store",
    "config",
    "transforms",
    "loading",
    "conversion",
    "analysis",
    "metrics submission statistics __init__",
    "train",
    "cli __main__",
]
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer.split()}
ONLY_IN = {
    "tensorflow": "conversion",
    "apache_beam": "conversion",
    "flax": "train",
    "orbax": "train",
}
SOURCES = sorted((ROOT / "yt8m_grain").rglob("*.py"))


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_one_way():
    assert len(SOURCES) > len(LAYERS)
    for path in SOURCES:
        own = path.relative_to(ROOT / "yt8m_grain").parts[0].removesuffix(".py")
        for top, *rest in imports(path):
            assert top not in ("pickle", "etils") and ONLY_IN.get(top, own) == own, path
            if top == "yt8m_grain":
                other = rest[0] if rest and rest[0] in HEIGHT else "__init__"
                assert HEIGHT[other] <= HEIGHT[own], f"{path} imports {other}"


@pytest.mark.parametrize(
    ("module", "names"),
    [
        (
            yt,
            "DataConfig DataError Dataset Vocabulary collect convert data_parallel decode_record "
            "load merge_windows metrics real_rows statistics submission transforms write",
        ),
        (
            yt.transforms,
            "AddIds AddLabels ChooseFrames ConcatFeatures DecodeImages Dequantize DropPlan "
            "ExplodeSegments L2Normalize MultiHot OrderRows PadFrames PerRow Phase ReadFrames "
            "SampleFrames Standardize WholeVideos",
        ),
        (yt.metrics, "SegmentMetrics VideoMetrics"),
        (yt.submission, "SegmentWriter VideoWriter"),
        (yt.statistics, "Statistics compute"),
    ],
    ids=["top", "transforms", "metrics", "submission", "statistics"],
)
def test_the_public_names_are_these_and_are_documented(module, names):
    assert module.__all__ == names.split()
    page = (ROOT / "docs/api.md").read_text()
    assert [name for name in module.__all__ if name not in page] == []


def test_every_config_field_is_documented():
    page = (ROOT / "docs/config.md").read_text()
    assert [f.name for f in dataclasses.fields(yt.DataConfig) if f"`{f.name}`" not in page] == []

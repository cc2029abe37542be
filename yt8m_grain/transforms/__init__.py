"""The Grain transforms that `load` chains, and those that you can add. Each maps a whole batch."""

from yt8m_grain.transforms.frames import (
    AddFrameNumbers,
    ChooseFrames,
    PadFrames,
    SampleFrames,
    StrideFrames,
)
from yt8m_grain.transforms.images import DecodeImages
from yt8m_grain.transforms.labels import AddLabels, MultiHot
from yt8m_grain.transforms.per_row import PerRow
from yt8m_grain.transforms.plan import DropPlan, Phase
from yt8m_grain.transforms.read_frames import ReadFrames
from yt8m_grain.transforms.rows import AddIds, ExplodeSegments, OrderRows, WholeVideos
from yt8m_grain.transforms.values import ConcatFeatures, Dequantize, L2Normalize, Standardize

__all__ = [
    "AddFrameNumbers",
    "AddIds",
    "AddLabels",
    "ChooseFrames",
    "ConcatFeatures",
    "DecodeImages",
    "Dequantize",
    "DropPlan",
    "ExplodeSegments",
    "L2Normalize",
    "MultiHot",
    "OrderRows",
    "PadFrames",
    "PerRow",
    "Phase",
    "ReadFrames",
    "SampleFrames",
    "Standardize",
    "StrideFrames",
    "WholeVideos",
]


def __dir__() -> list[str]:
    return __all__

"""What a model's input columns mean, so that a run can refuse others."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

import yt8m_grain as yt
from yt8m_grain.dataset.features import Feature
from yt8m_grain.transforms.user import GrainTransform

_PREPROCESSING = yt.transforms.Dequantize, yt.transforms.L2Normalize, yt.transforms.Standardize


def preprocessing(transforms: Iterable[GrainTransform]) -> list[GrainTransform]:
    """The transforms that are known not to be augmentation, so that evaluation needs them too."""
    return [transform for transform in transforms if isinstance(transform, _PREPROCESSING)]


def describe(
    config: yt.DataConfig, features: Sequence[Feature], transforms: Iterable[GrainTransform]
) -> dict[str, Any]:
    numeric = [feature for feature in features if not feature.is_string]
    assumed = config.min_quantized_value, config.max_quantized_value
    return {
        "feature_names": [feature.name for feature in numeric],
        "feature_sizes": [feature.width for feature in numeric],
        "input_per_feature_l2_norm": config.input_per_feature_l2_norm,
        "ranges": [list(f.quantized or assumed) if f.dtype == np.uint8 else None for f in numeric],
        "transforms": [str(transform) for transform in preprocessing(transforms)],
    }


def differences(trained: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """How the inputs differ. Other names of the same widths do not count, unless one has moved."""
    before = trained["feature_names"]
    after = now["feature_names"]
    found = []
    if trained["feature_sizes"] != now["feature_sizes"] or any(
        name in before and before.index(name) != place for place, name in enumerate(after)
    ):
        found.append(
            f"feature_names were {before} with the widths {trained['feature_sizes']}, and are now "
            f"{after} with {now['feature_sizes']}"
        )
    for name, old, new in () if found else zip(after, trained["ranges"], now["ranges"]):
        if old and new and old != new:
            found.append(
                f"the quantization range of {name} (min_quantized_value and max_quantized_value) "
                f"was {old} and is now {new}"
            )
    for key in ("input_per_feature_l2_norm", "transforms"):
        if trained[key] != now[key]:
            found.append(f"{key} was {trained[key]} and is now {now[key]}")
    return found

"""Decodes stored images. Needs the `images` extra."""

import dataclasses
import io
from typing import Any

import numpy as np

from yt8m_grain.errors import DataError, missing_extra
from yt8m_grain.runtime import buffers
from yt8m_grain.transforms.per_row import draw_seeds
from yt8m_grain.transforms.plan import Batch, Phase, Transform, plan_of

_METHODS = ("nearest", "box", "bilinear", "hamming", "bicubic", "lanczos")
Size = int | tuple[int, int]


def _pillow() -> Any:
    try:
        from PIL import Image
    except ImportError as error:
        raise missing_extra("DecodeImages", "images", error) from None
    return Image


def _height_and_width(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecodeImages(Transform):
    """Replaces the encoded images under `key` with uint8 `[B, H, W, channels]`.

    Args:
        key: The key of a string field that `feature_names` names.
        crop: The size to which each image is first cropped about its centre, or padded with black.
        size: The size to which it is then resized. A size is one side, or `(height, width)`.
        method: How to resize: nearest, box, bilinear, hamming, bicubic or lanczos.
        flip: Whether to mirror half of the images, at random.
        channels: 3 for colour, or 1 for grey.
    """

    key: str = "image"
    crop: Size | None = None
    size: Size | None = None
    method: str = "bilinear"
    flip: bool = False
    channels: int = 3
    phase = Phase.HOST

    def __post_init__(self) -> None:
        _pillow()
        sizes = [_height_and_width(size) for size in (self.crop, self.size) if size is not None]
        if not sizes or np.min(sizes) < 1:
            raise DataError(
                "DecodeImages needs a positive crop or size, so that shapes are static."
            )
        if self.method not in _METHODS:
            raise DataError(f"method is {self.method!r}. Give one of {', '.join(_METHODS)}.")
        if self.channels not in (1, 3):
            raise DataError(f"channels is {self.channels}. Give 3 for colour or 1 for grey.")

    def map(self, batch: Batch) -> Batch:
        if self.key not in batch or batch[self.key].dtype != object:
            raise DataError(f"The batch has no encoded {self.key!r}. Name it in feature_names.")
        seeds, batch = draw_seeds(batch)
        shape = _height_and_width(self.size or self.crop or 0)
        images = buffers.zeros((len(seeds), *shape, self.channels), np.uint8)
        for row in np.flatnonzero(plan_of(batch).positions >= 0):
            try:
                pixels = self._decode(batch[self.key][row]).reshape(images.shape[1:])
            except (OSError, ValueError, _pillow().DecompressionBombError) as error:
                raise DataError(
                    f"The {self.key!r} of example {plan_of(batch).videos[row]} cannot be decoded: "
                    f"{error}. Find its id in Dataset.ids, and leave it out with exclude_ids."
                ) from None
            images[row] = pixels[:, ::-1] if self.flip and seeds[row] & 1 else pixels
        return {**batch, self.key: images}

    def _decode(self, data: bytes) -> np.ndarray:
        pillow = _pillow()
        formats = ["JPEG", "PNG", "WEBP", "BMP", "GIF"]
        image = pillow.open(io.BytesIO(data), formats=formats)
        image = image.convert("RGB" if self.channels == 3 else "L")
        if self.crop is not None:
            height, width = _height_and_width(self.crop)
            # Towards zero, so that an odd margin leaves its extra pixel at the bottom or right.
            top = int((image.height - height) / 2)
            left = int((image.width - width) / 2)
            image = image.crop((left, top, left + width, top + height))
        if self.size is not None:
            resampling = pillow.Resampling[self.method.upper()]
            image = image.resize(_height_and_width(self.size)[::-1], resampling)
        return np.asarray(image)

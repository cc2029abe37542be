"""The pictures of `stats --plot` and `show --plot`. They need the `plot` extra."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from yt8m_grain.analysis.videos import Rating
from yt8m_grain.errors import DataError, missing_extra
from yt8m_grain.stores import files


class Picture:
    """A picture and its file. Whatever can fail does so here, before its content is computed."""

    def __init__(self, path: str) -> None:
        try:
            from matplotlib.figure import Figure
        except ImportError as error:
            raise missing_extra("--plot", "plot", error) from None
        self._path = files.normalize(path)
        self._figure = Figure(figsize=(10, 4), layout="constrained")
        self._kind = os.path.splitext(path)[1][1:].lower() or "png"
        if self._kind not in self._figure.canvas.get_supported_filetypes():
            raise DataError(f"--plot is {path}. Give a name that ends in .png, .svg or .pdf.")

    def draw_statistics(self, label_counts: np.ndarray, frame_lengths: np.ndarray) -> None:
        labels, lengths = self._figure.subplots(1, 2)
        counts = np.sort(label_counts[label_counts > 0])[::-1]
        labels.plot(np.arange(1, len(counts) + 1), counts, marker=".")
        labels.set(title="Label frequencies", xlabel="Class, by rank", ylabel="Rows")
        if len(counts):
            labels.set(xscale="log", yscale="log")
        lengths.bar(np.arange(len(frame_lengths)), frame_lengths, width=1)
        lengths.set(title="Frame lengths", xlabel="Real frames", ylabel="Rows")
        lengths.locator_params(axis="x", integer=True)
        self._save()

    def draw_video(
        self,
        title: str,
        features: Mapping[str, np.ndarray],
        has_frames: bool,
        ratings: Sequence[Rating],
    ) -> None:
        """Draws frames as heat maps below their ratings, and per-video vectors as lines."""
        classes = list(dict.fromkeys(rating.label for rating in ratings))
        heights = [0.3 * len(classes) + 0.2] * bool(classes) + [2.0] * len(features)
        self._figure.set_figheight(sum(heights) + 1)
        self._figure.suptitle(_literal(title), wrap=True)
        axes = self._figure.subplots(
            len(heights), squeeze=False, sharex=has_frames, height_ratios=heights
        )[:, 0]
        for panel, (name, values) in zip(axes[bool(classes) :], features.items()):
            if not has_frames:
                panel.plot(values, linewidth=0.7)
            elif values.size:
                columns = values.reshape(len(values), -1).T
                extent = 0, len(values), 0, len(columns)
                image = panel.imshow(
                    columns, aspect="auto", origin="lower", extent=extent, interpolation="nearest"
                )
                self._figure.colorbar(image, ax=panel, label="Value")
            panel.set_ylabel(_literal(f"{name} column" if has_frames else name))
            for edge in {edge for rating in ratings for edge in rating[:2]}:
                panel.axvline(edge, color="white", linewidth=0.8)
        axes[-1].set_xlabel("Frame" if has_frames else "Column")
        if has_frames:
            axes[-1].set_xlim(0, max([1, *map(len, features.values()), *(r.stop for r in ratings)]))
        if classes:
            _draw_ratings(axes[0], classes, ratings)
        self._save()

    def _save(self) -> None:
        with files.replacing(self._path) as local:
            self._figure.savefig(local, format=self._kind)


def _literal(text: str) -> str:
    return text.replace("$", r"\$")  # Matplotlib would read it as mathematics.


def _draw_ratings(panel: Any, classes: list[str], ratings: Sequence[Rating]) -> None:
    for name, colour, is_positive in (("Present", "#1f6fb4", True), ("Absent", "#e08a1e", False)):
        own = [rating for rating in ratings if (rating.score > 0) == is_positive]
        if own:
            rows = [classes.index(r.label) for r in own]
            starts = [r.start for r in own]
            panel.barh(rows, [r.stop - r.start for r in own], left=starts, color=colour, label=name)
    panel.set_yticks(range(len(classes)), list(map(_literal, classes)))
    panel.legend(title="Rated", loc="center left", bbox_to_anchor=(1.02, 0.5), frameon=False)

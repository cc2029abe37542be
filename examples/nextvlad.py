"""A small NeXtVLAD, trained on frames and then fine-tuned on rated segments.

    python examples/nextvlad.py data/train data/validate runs

Both datasets need frames and ratings. The model follows "NeXtVLAD: An Efficient Neural Network to
Aggregate Frame-level Features for Large-scale Video Classification" (Lin, Xiao and Fan, 2018). That
paper aggregates rgb and audio separately, and this aggregates them together. It also works from the
command line, as `--model examples.nextvlad:NeXtVLAD`. It needs the `train` extra.
"""

import dataclasses
import sys

import jax
import jax.numpy as jnp
import optax
from flax import nnx

import yt8m_grain as yt
from yt8m_grain import train


class NeXtVLAD(nnx.Module):
    """Splits each frame into groups, and sums each group's residuals from learned centres."""

    def __init__(
        self,
        width: int,
        num_classes: int,
        rngs: nnx.Rngs,
        groups: int = 8,
        clusters: int = 16,
        hidden: int = 128,
    ) -> None:
        size = -(-width // groups)  # The paper also doubles the width here.
        self.expand = nnx.Linear(width, groups * size, rngs=rngs)
        self.attention = nnx.Linear(groups * size, groups, rngs=rngs)
        self.assign = nnx.Linear(groups * size, groups * clusters, use_bias=False, rngs=rngs)
        self.assign_norm = nnx.BatchNorm(groups * clusters, momentum=0.9, rngs=rngs)
        self.centres = nnx.Param(0.01 * jax.random.normal(rngs.params(), (clusters, size)))
        self.dropout = nnx.Dropout(0.5, rngs=rngs)
        self.reduce = nnx.Linear(clusters * size, hidden, use_bias=False, rngs=rngs)
        self.reduce_norm = nnx.BatchNorm(hidden, momentum=0.9, rngs=rngs)
        self.squeeze = nnx.Linear(hidden, hidden // 8, rngs=rngs)
        self.excite = nnx.Linear(hidden // 8, hidden, rngs=rngs)
        self.output = nnx.Linear(
            hidden, num_classes, bias_init=nnx.initializers.constant(-8), rngs=rngs
        )

    def __call__(self, frames: jax.Array, real: jax.Array) -> jax.Array:
        expanded, mask = self.expand(frames), real[..., None]
        attention = nnx.sigmoid(self.attention(expanded)) * mask  # [B, T, groups]
        # The masks keep padding frames and rows out of the batch statistics.
        logits = self.assign_norm(self.assign(expanded), mask=mask).reshape(*attention.shape, -1)
        weights = nnx.softmax(logits) * attention[..., None]  # [B, T, groups, clusters]
        sums = jnp.einsum("btgk,btgd->bkd", weights, expanded.reshape(*attention.shape, -1))
        residuals = sums - weights.sum(axis=(1, 2))[..., None] * self.centres[...]
        residuals *= jax.lax.rsqrt((residuals**2).sum(axis=-1, keepdims=True) + 1e-12)
        video = self.reduce(self.dropout(residuals.reshape(len(frames), -1)))
        video = self.reduce_norm(video, mask=real.any(axis=1, keepdims=True))
        # Squeeze-and-excitation context gating.
        return self.output(video * nnx.sigmoid(self.excite(nnx.relu(self.squeeze(video)))))


def main(training: str, validation: str, folder: str, steps: str = "300") -> dict[str, float]:
    frames = yt.DataConfig(training, 64, num_sample_frames=8)
    held_out = dataclasses.replace(frames, input_path=validation, frame_sampling="uniform")
    options = train.Options(steps=int(steps), learning_rate=0.02, warmup_steps=int(steps) // 10)
    if not train.train(frames, f"{folder}/frames", options, model=NeXtVLAD):
        sys.exit(143)  # It was preempted. The same command resumes it.
    gap = train.evaluate(held_out, f"{folder}/frames", model=NeXtVLAD)["gap"]

    segments = yt.DataConfig(training, 64, segment_labels=True)
    options = train.Options(steps=int(steps) // 3, init_from=f"{folder}/frames")
    if not train.train(
        segments, f"{folder}/segments", options, model=NeXtVLAD, optimizer=optax.adamw(1e-3)
    ):
        sys.exit(143)
    rated = dataclasses.replace(segments, input_path=validation)
    scores = {
        "GAP": gap,
        "MAP@100000": train.evaluate(rated, f"{folder}/segments", model=NeXtVLAD)["map"],
    }
    print(", ".join(f"{name} {value:.3f}" for name, value in scores.items()))
    return scores


if __name__ == "__main__":
    main(*sys.argv[1:])

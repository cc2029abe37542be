"""Trains on AudioSet's embeddings with balanced sampling, mixup and time masking.

    yt8m-grain convert audioset_v1_embeddings/bal_train data/audioset
    python examples/audioset.py data/audioset [STEPS]

A fifth of the clips is held out. The augmentation runs inside the jitted step, on the global batch,
so it is the same on any number of hosts. It needs Optax, which the `train` extra has.
"""

import dataclasses
import sys
from typing import Any

import jax
import jax.numpy as jnp
import optax

import yt8m_grain as yt

Batch = dict[str, jax.Array]
OPTIMIZER = optax.adam(0.01)


def mask_time(batch: Batch, key: jax.Array, share: float = 0.3) -> Batch:
    """Zeroes a run of up to this share of each row's real frames."""
    counts, steps = batch["num_frames"], jnp.arange(batch["video_matrix"].shape[1])[None]
    size, place = jax.random.uniform(key, (2, *counts.shape))
    widths = jnp.floor(size * (jnp.floor(share * counts) + 1))
    starts = jnp.floor(place * (counts - widths + 1))
    hidden = (starts <= steps) & (steps < starts + widths)
    return batch | {"video_matrix": jnp.where(hidden[..., None], 0, batch["video_matrix"])}


def mixup(batch: Batch, key: jax.Array, alpha: float = 0.4) -> Batch:
    """Blends each row with the one before it. Padding rows and padding frames stay as they are."""
    real, counts = yt.real_rows(batch), batch["num_frames"]
    other = {
        name: jnp.roll(batch[name], 1, axis=0) for name in ("video_matrix", "labels", "num_frames")
    }
    draws = jax.random.beta(key, alpha, alpha, real.shape)
    shares = jnp.where(real & jnp.roll(real, 1), jnp.minimum(draws, 1 - draws), 0)[:, None]
    in_both = jnp.arange(batch["video_matrix"].shape[1])[None] < jnp.minimum(
        counts, other["num_frames"]
    )
    by_frame = (shares * in_both)[..., None]
    return batch | {
        "video_matrix": (1 - by_frame) * batch["video_matrix"] + by_frame * other["video_matrix"],
        "labels": (1 - shares) * batch["labels"] + shares * other["labels"],
    }


def logits(weights: Any, batch: Batch) -> jax.Array:
    mean = batch["video_matrix"].sum(axis=1) / jnp.maximum(batch["num_frames"], 1)
    return mean @ weights["kernel"] + weights["bias"]


@jax.jit
def train_step(weights: Any, moments: Any, batch: Batch, step: int) -> tuple[Any, Any]:
    keys = jax.random.split(jax.random.fold_in(jax.random.key(0), step))
    batch = mask_time(mixup(batch, keys[0]), keys[1])

    def loss(weights: Any) -> jax.Array:
        losses = optax.sigmoid_binary_cross_entropy(logits(weights, batch), batch["labels"])
        return losses.sum(axis=1).mean(where=yt.real_rows(batch))

    updates, moments = OPTIMIZER.update(jax.grad(loss)(weights), moments)
    return optax.apply_updates(weights, updates), moments


def main(path: str, steps: str = "200") -> None:
    config = yt.DataConfig.from_yaml(
        "audioset", input_path=path, class_balance=1, num_folds=5, folds=[4]
    )
    training = dataclasses.replace(config, is_training=True, folds=[0, 1, 2, 3])
    weights = {"kernel": jnp.zeros((128, 527)), "bias": jnp.full(527, -5.0, jnp.float32)}
    moments = OPTIMIZER.init(weights)
    for step, batch in zip(range(int(steps)), yt.load(training, yt.data_parallel())):
        weights, moments = jax.block_until_ready(train_step(weights, moments, batch, step))

    metrics = yt.metrics.ClassMetrics(527)
    for batch in yt.load(config, yt.data_parallel()):  # Weights apply only when shuffling.
        metrics.update(logits(weights, batch), batch["labels"])
    print("mAP {map:.3f}, AUC {auc:.3f}, d-prime {d_prime:.3f}".format(**metrics.compute()))


if __name__ == "__main__":
    main(*sys.argv[1:])

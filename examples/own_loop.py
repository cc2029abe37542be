"""A complete training loop without the reference trainer: checkpoints, evaluation and a submission.

    python examples/own_loop.py data/train data/validate data/test run [STEPS]

Run it again, on any number of devices, and it resumes. For several hosts, call
`jax.distributed.initialize()` first. It needs Optax and Orbax, which the `train` extra has.
"""

import os
import sys
from typing import Any

os.environ.setdefault("EPATH_USE_TF", "0")  # Otherwise Orbax imports TensorFlow for its paths.

import jax
import jax.numpy as jnp
import optax
import orbax.checkpoint as ocp

import yt8m_grain as yt

CLASSES, BATCH, SAVE_EVERY = 3862, 256, 20
OPTIMIZER = optax.adam(0.05)


def logits(weights: Any, frames: jax.Array) -> jax.Array:
    video = frames.sum(axis=1)  # Padding frames are zero.
    video /= jnp.maximum(jnp.linalg.norm(video, axis=1, keepdims=True), 1e-6)
    return video @ weights["kernel"] + weights["bias"]


@jax.jit
def train_step(state: Any, batch: dict[str, jax.Array]) -> Any:
    def loss(weights: Any) -> jax.Array:
        losses = optax.sigmoid_binary_cross_entropy(
            logits(weights, batch["video_matrix"]), batch["labels"]
        )
        return losses.sum(axis=1).mean()

    updates, moments = OPTIMIZER.update(jax.grad(loss)(state["weights"]), state["moments"])
    return {"weights": optax.apply_updates(state["weights"], updates), "moments": moments}


def fit(path: str, folder: str, steps: int) -> Any:
    sharding = yt.data_parallel()
    loaded = yt.load(yt.DataConfig(path, BATCH, is_training=True, num_sample_frames=30), sharding)
    batches, width = iter(loaded), loaded.element_spec["video_matrix"].shape[-1]

    def new_state() -> Any:
        weights = {
            "kernel": jnp.zeros((width, CLASSES)),
            "bias": jnp.full(CLASSES, -8.0, jnp.float32),
        }
        return {"weights": weights, "moments": OPTIMIZER.init(weights)}

    state = jax.jit(new_state, out_shardings=sharding.update(spec=jax.P()))()
    with ocp.CheckpointManager(
        os.path.abspath(f"{folder}/checkpoints"),
        options=ocp.CheckpointManagerOptions(max_to_keep=2),
    ) as manager:
        done = manager.latest_step() or 0
        if done:
            how = ocp.args.Composite(
                state=ocp.args.StandardRestore(state), data=ocp.args.JsonRestore()
            )
            saved = manager.restore(done, args=how)
            state = saved["state"]
            batches.set_state(saved["data"])
            print(f"resuming at step {done}")
        for step in range(done + 1, steps + 1):
            state = jax.block_until_ready(train_step(state, next(batches)))
            if step % SAVE_EVERY == 0 or step == steps:
                data = ocp.args.JsonSave(batches.get_state())
                manager.save(
                    step, args=ocp.args.Composite(state=ocp.args.StandardSave(state), data=data)
                )
    return state["weights"]


def main(training: str, validation: str, test: str, folder: str, steps: str = "100") -> None:
    weights = fit(training, folder, int(steps))
    predict = jax.jit(lambda weights, frames: jax.nn.sigmoid(logits(weights, frames)))

    metrics = yt.metrics.VideoMetrics(CLASSES)
    for batch in yt.load(yt.DataConfig(validation, BATCH), yt.data_parallel()):
        metrics.update(predict(weights, batch["video_matrix"]), batch["labels"])
    print(f"GAP {metrics.compute()['gap']:.4f}")

    with yt.submission.VideoWriter(f"{folder}/submission.csv") as writer:
        for batch in yt.load(yt.DataConfig(test, BATCH, include_video_id=True), yt.data_parallel()):
            writer.update(batch, predict(weights, batch["video_matrix"]))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""A model joined to the batches of a config: its weights, its predictions and its loss."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx

import yt8m_grain as yt
from yt8m_grain.train import inputs
from yt8m_grain.train.choosing import Model
from yt8m_grain.transforms.plan import Batch
from yt8m_grain.transforms.user import GrainTransform

# All of a model's variables: its parameters, batch statistics and random streams.
Weights = nnx.State


class Task:
    """The model has all `num_classes` outputs, so its weights serve any subset in `classes`."""

    def __init__(
        self, config: yt.DataConfig, model: Model, transforms: Iterable[GrainTransform] = ()
    ) -> None:
        self.config, self.model, self.sharding = config, model, yt.data_parallel()
        self.replicated = self.sharding.update(spec=jax.sharding.PartitionSpec())
        self.batches = yt.load(config, self.sharding, transforms := list(transforms))
        yt.check_hosts(self.batches)
        if "video_matrix" not in self.batches.element_spec:
            raise yt.DataError("The models need video_matrix. Name features, and concatenate them.")
        self.width = self.batches.element_spec["video_matrix"].shape[-1]
        self.inputs = inputs.describe(config, self.batches.features, transforms)
        self._graph = nnx.graphdef(nnx.eval_shape(lambda: self._build(config.num_classes)))
        self.eval_step = jax.jit(self._eval_step)

    @classmethod
    def for_one_pass(
        cls,
        config: yt.DataConfig,
        model: Model,
        transforms: Iterable[GrainTransform],
        **changes: Any,
    ) -> "Task":
        changes.update(is_training=False, shuffle=False, num_epochs=1, drop_remainder=False)
        return cls(dataclasses.replace(config, **changes), model, transforms)

    def _build(self, num_classes: int) -> nnx.Module:
        return self.model.build(self.width, num_classes, nnx.Rngs(self.config.seed % 2**31))

    def new_weights(self) -> Weights:
        return self._initializer(self.config.num_classes)()

    def weight_shapes(self, num_classes: int) -> Weights:
        return self._initializer(num_classes).eval_shape()

    def _initializer(self, num_classes: int) -> Any:
        build = functools.partial(self._build, num_classes)
        return jax.jit(lambda: nnx.state(build()), out_shardings=self.replicated)

    def loss(
        self, weights: Weights, batch: Batch, is_training: bool
    ) -> tuple[jax.Array, tuple[jax.Array, Weights]]:
        """The cross-entropy, summed over classes and real rows; the logits; and the new weights."""
        frames = yt.transforms.Dequantize().map(batch)["video_matrix"]
        real_frames = jnp.arange(frames.shape[1]) < batch["num_frames"]
        model = nnx.merge(self._graph, weights, copy=True)
        model.train() if is_training else model.eval()
        logits = model(frames, real_frames)
        if logits.shape != (expected := (len(frames), self.config.num_classes)):
            raise yt.DataError(
                f"The model returned {list(logits.shape)}. Return logits of {list(expected)}."
            )
        if self.config.classes is not None:
            logits = logits[:, self.batches.classes]
        losses = optax.sigmoid_binary_cross_entropy(logits, batch["labels"])
        total = jnp.sum(losses * batch.get("label_weights", 1), where=yt.real_rows(batch)[:, None])
        return total, (logits, nnx.state(model))

    def _eval_step(self, weights: Weights, batch: Batch, votes: jax.Array) -> tuple[jax.Array, ...]:
        total, (logits, _) = self.loss(weights, batch, is_training=False)
        return jax.nn.sigmoid(logits), total, votes.max()


def on_devices(batch: Batch) -> Batch:
    """The batch less its ids, which stay on the host."""
    return {key: value for key, value in batch.items() if isinstance(value, jax.Array)}

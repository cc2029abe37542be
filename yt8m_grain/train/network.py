"""A model's structure, apart from any data: it makes weights, and joins them into a module."""

import functools
from typing import Any

import jax
from flax import nnx

import yt8m_grain as yt
from yt8m_grain.train.choosing import Model

# All of a model's variables: its parameters, batch statistics and random streams.
Weights = nnx.State


class Network:
    """Its weights are replicated over all devices."""

    def __init__(self, model: Model, width: int, num_classes: int, seed: int = 0) -> None:
        self.model, self.width, self.num_classes, self._seed = model, width, num_classes, seed
        self.replicated = yt.data_parallel().update(spec=jax.sharding.PartitionSpec())
        self._graph = nnx.graphdef(nnx.eval_shape(lambda: self._build(num_classes)))

    def _build(self, num_classes: int) -> nnx.Module:
        return self.model.build(self.width, num_classes, nnx.Rngs(self._seed % 2**31))

    def new_weights(self) -> Weights:
        return self._initializer(self.num_classes)()

    def weight_shapes(self, num_classes: int) -> Weights:
        return self._initializer(num_classes).eval_shape()

    def _initializer(self, num_classes: int) -> Any:
        build = functools.partial(self._build, num_classes)
        return jax.jit(lambda: nnx.state(build()), out_shardings=self.replicated)

    def module(self, weights: Weights, is_training: bool) -> nnx.Module:
        module = nnx.merge(self._graph, weights, copy=True)
        if is_training:
            module.train()
        else:
            module.eval()
        return module

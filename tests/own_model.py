"""A model of a user's own, with dropout and batch statistics."""

from flax import nnx


class Net(nnx.Module):
    def __init__(self, width, num_classes, rngs):
        self.norm, self.dropout = nnx.BatchNorm(width, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
        self.output = nnx.Linear(width, num_classes, rngs=rngs)

    def __call__(self, frames, real):
        return self.output(self.dropout(self.norm(frames[:, 0])))

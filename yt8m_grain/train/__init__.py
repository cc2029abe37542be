"""The reference trainer, on Flax NNX, Optax and Orbax. It needs the `train` extra."""

from yt8m_grain.config.training import Options
from yt8m_grain.train.evaluation import evaluate, predict
from yt8m_grain.train.restoring import load_model
from yt8m_grain.train.training import train

__all__ = ["Options", "evaluate", "load_model", "predict", "train"]


def __dir__() -> list[str]:
    return __all__

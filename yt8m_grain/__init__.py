"""The YouTube-8M input pipeline for JAX."""

from yt8m_grain import metrics, statistics, submission, transforms
from yt8m_grain.analysis.batches import collect, merge_windows, real_rows
from yt8m_grain.config.data_config import DataConfig
from yt8m_grain.config.vocabulary import Vocabulary
from yt8m_grain.conversion.local import convert
from yt8m_grain.conversion.write import write
from yt8m_grain.errors import DataError
from yt8m_grain.loading.load import load
from yt8m_grain.loading.placement import data_parallel
from yt8m_grain.store.dataset import Dataset
from yt8m_grain.store.record import decode_record

__all__ = [
    "DataConfig",
    "DataError",
    "Dataset",
    "Vocabulary",
    "collect",
    "convert",
    "data_parallel",
    "decode_record",
    "load",
    "merge_windows",
    "metrics",
    "real_rows",
    "statistics",
    "submission",
    "transforms",
    "write",
]

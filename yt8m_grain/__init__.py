"""The YouTube-8M input pipeline for JAX."""

from yt8m_grain import metrics, statistics, submission, transforms
from yt8m_grain.analysis.batches import collect, merge_windows, real_rows
from yt8m_grain.config.data_config import DataConfig
from yt8m_grain.config.vocabulary import Vocabulary
from yt8m_grain.conversion.export import export
from yt8m_grain.conversion.local import convert
from yt8m_grain.conversion.table import convert_table
from yt8m_grain.conversion.write import write
from yt8m_grain.errors import DataError
from yt8m_grain.loading.hosts import check_hosts
from yt8m_grain.loading.load import load
from yt8m_grain.loading.placement import data_parallel
from yt8m_grain.store.dataset import Dataset
from yt8m_grain.store.record import decode_record

__all__ = [
    "DataConfig",
    "DataError",
    "Dataset",
    "Vocabulary",
    "check_hosts",
    "collect",
    "convert",
    "convert_table",
    "data_parallel",
    "decode_record",
    "export",
    "load",
    "merge_windows",
    "metrics",
    "real_rows",
    "statistics",
    "submission",
    "transforms",
    "write",
]

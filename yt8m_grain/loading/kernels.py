"""What a machine's first run compiles. This process and a helper take the kernels in turn."""

from yt8m_grain.reading.attempt import gather_rows, read_records
from yt8m_grain.reading.kernel.describe import describe
from yt8m_grain.reading.kernel.file_io import read_ranges
from yt8m_grain.reading.kernel.ranges import used_ranges, whole_ranges
from yt8m_grain.transforms.value_kernel import dense_labels, map_frames

KERNELS = (
    read_records,
    gather_rows,
    map_frames,
    dense_labels,
    describe,
    used_ranges,
    whole_ranges,
    read_ranges,
)

"""`best.json`: the step of a run that has had the best evaluation."""

import json
from typing import NamedTuple

import jax

from yt8m_grain.errors import DataError, explained
from yt8m_grain.stores import files

_NAME, _VERSION = "best.json", 1


class Best(NamedTuple):
    step: int
    metric: str
    value: float
    rows: str  # A hash of the validation rows. Scores on other rows cannot be compared.

    def beats(self, other: "Best | None") -> bool:
        if other is None or (self.metric, self.rows) != (other.metric, other.rows):
            return True
        return self.value < other.value if self.metric == "loss" else self.value > other.value

    def save(self, folder: str) -> None:
        if jax.process_index() == 0:
            text = json.dumps({"version": _VERSION, **self._asdict()})
            files.write(f"{folder}/{_NAME}", text.encode())

    @classmethod
    def load(cls, folder: str) -> "Best | None":
        path = f"{folder}/{_NAME}"
        try:
            stored = json.loads(files.read(path))
            return cls(*(stored[name] for name in cls._fields))
        except FileNotFoundError:
            return None
        except OSError as error:
            raise DataError(f"{path} cannot be read: {explained(error)}") from None
        except (ValueError, KeyError, TypeError):
            raise DataError(f"{path} is damaged. Remove it, and choose a step by number.") from None

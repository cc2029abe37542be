"""An iterator's state in a folder of an Orbax checkpoint."""

import asyncio
import json
from collections.abc import Callable
from typing import Any

import jax

from yt8m_grain.errors import DataError

# Grain names each process's file so. Those that it has written are all alike, so any one will do.
_FIRST_FILE = "process_0-of-{}.json"


async def write(directory: Any, state: dict[str, Any]) -> None:
    folder = await directory.await_creation()
    if jax.process_index() == 0:
        await asyncio.to_thread((folder / _FIRST_FILE.format(1)).write_text, json.dumps(state))


async def read(folder: Any, set_state: Callable[[Any], None]) -> None:
    found = await asyncio.to_thread(lambda: list(folder.glob(_FIRST_FILE.format("*"))))
    if not found:
        raise DataError(f"{folder} has no iterator's state. Use the name that it was saved under.")
    set_state(json.loads(await asyncio.to_thread(found[0].read_text)))

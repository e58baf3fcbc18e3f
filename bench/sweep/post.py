"""Mailboxes for Ray workers. They lie outside `workers`, so that their process imports nothing else of ours."""

import asyncio
from collections import defaultdict
from typing import Any

DRIVER = "driver"


class Post:
    """An actor on the driver's node, which outlives any worker."""

    def __init__(self) -> None:
        self._boxes: dict[str, asyncio.Queue[Any]] = defaultdict(asyncio.Queue)

    async def put(self, box: str, letter: list[Any]) -> None:
        self._boxes[box].put_nowait(letter)

    async def get(self, box: str) -> Any:
        return await self._boxes[box].get()

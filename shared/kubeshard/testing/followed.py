"""Stands in for the worker that tells a daemon of its object's changes."""

import asyncio
from collections.abc import Awaitable

from kubeshard.api.resource import Resource
from kubeshard.reconcile.context import Context

_LOOK_EVERY = 0.001


class FollowedInMemory:
    def __init__(self, ctx: Context, obj: Resource) -> None:
        self._ctx = ctx
        self._first = obj

    def latest(self) -> Resource:
        return self._ctx.one(type(self._first), self._first.metadata.full_name) or self._first

    def news(self) -> Awaitable[object]:
        return asyncio.sleep(_LOOK_EVERY)

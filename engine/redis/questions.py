"""Asking a shard's worker, through Redis."""

import os
import time
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from memfold.engine import errors
from memfold.engine.errors import Unavailable
from memfold.engine.events import Scope
from memfold.engine.redis import keys, lua
from memfold.engine.redis.connection import BLOCK, Op, script
from memfold.engine.redis.log import encode

T = TypeVar("T")

_ASK_AGAIN = 3.0


class Question(Struct, array_like=True):
    token: str
    name: str
    scope: Scope
    arguments: bytes
    seconds: float


def ask(
    shard: keys.ShardKeys, scope: Scope, name: str, arguments: Any, kind: type[T], timeout: float, patient: bool = False
) -> Op[T]:
    """Ask the shard's worker. With no worker this fails at once, unless `patient`.

    Redis may lose a question or its answer, and a worker may restart, so every question must be safe to repeat.
    """
    deadline, token, asked, again = time.monotonic() + timeout, os.urandom(8).hex(), None, 0.0
    packed, names = encode(arguments), (shard.asks, shard.owner, shard.feed, shard.reply(token))
    while (left := deadline - time.monotonic()) > 0:
        if not asked or time.monotonic() > again or asked != (yield ("GET", shard.owner)):
            question, again = encode(Question(token, name, scope, packed, left)), time.monotonic() + _ASK_AGAIN
            asked = yield from script(lua.ASK, names, question, int(left * 1000) + 1)
        if not asked and not patient:
            break
        if reply := (yield ("BLPOP", shard.reply(token), max(0.01, min(left, BLOCK if asked else 0.05)))):
            failure, answer = msgspec.msgpack.decode(reply[1], type=tuple[str, msgspec.Raw])
            if failure:
                raise errors.by_name(failure)(msgspec.msgpack.decode(answer))
            return msgspec.msgpack.decode(answer, type=kind)
    if asked:
        raise Unavailable(f"the worker did not answer {name!r} within {timeout:g} s; see `memfold status`")
    where = "this scope's shard" if scope.name else f"shard {shard.number}"
    raise Unavailable(f"{name!r} needs a worker, and none is running for {where}; start `memfold worker`")

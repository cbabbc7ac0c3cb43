"""Asking a shard's worker, through Redis."""

import os
import time

import msgspec
from msgspec import Struct

from memfold.engine import errors
from memfold.engine.errors import Unavailable
from memfold.engine.events import Scope
from memfold.engine.question import Question, Reply
from memfold.engine.redis import keys, lua
from memfold.engine.redis.connection import BLOCK, Op, script
from memfold.engine.redis.log import encode

_ASK_AGAIN = 3.0


class Envelope(Struct, array_like=True):
    """A packed question on its way. Its asker waits for so many `seconds`."""

    token: str
    topic: str
    scope: Scope
    arguments: bytes
    seconds: float


def ask(
    shard: keys.ShardKeys, scope: Scope, question: Question[Reply], timeout: float, patient: bool = False
) -> Op[Reply]:
    """Ask the shard's worker. With no worker this fails at once, unless `patient`."""
    deadline, token, asked, again = time.monotonic() + timeout, os.urandom(8).hex(), None, 0.0
    packed, names = encode(question), (shard.asks, shard.owner, shard.feed, shard.reply(token), shard.newest)
    while (left := deadline - time.monotonic()) > 0:
        if not asked or time.monotonic() > again or asked != (yield ("GET", shard.owner)):
            envelope, again = (
                encode(Envelope(token, question.topic, scope, packed, left)),
                time.monotonic() + _ASK_AGAIN,
            )
            asked = yield from script(lua.ASK, names, envelope, int(left * 1000) + 1, keys.scope_tag(scope))
        if not asked and not patient:
            break
        if reply := (yield ("BLPOP", shard.reply(token), max(0.01, min(left, BLOCK if asked else 0.05)))):
            failure, answer = msgspec.msgpack.decode(reply[1], type=tuple[str, msgspec.Raw])
            if failure:
                raise errors.by_name(failure)(msgspec.msgpack.decode(answer))
            decoded: Reply = msgspec.msgpack.decode(answer, type=question.reply_type())
            return decoded
    if asked:
        raise Unavailable(f"the worker did not answer {question.topic!r} within {timeout:g} s; see `memfold status`")
    where = "this scope's shard" if scope.name else f"shard {shard.number}"
    raise Unavailable(f"{question.topic!r} needs a worker, and none is running for {where}; start `memfold worker`")


def pass_on(shard: keys.ShardKeys, entry: bytes) -> Op[None]:
    """Put a question back for the shard's next owner."""
    yield from script(lua.PASS_ON, [shard.asks], entry)


def send_reply(shard: keys.ShardKeys, token: str, packed: bytes, worker: str) -> Op[None]:
    """Answer the question that has this `token`, unless `worker` no longer has the shard."""
    yield from script(lua.REPLY, (shard.reply(token), shard.state), packed, worker)

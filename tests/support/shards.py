"""Scopes that fall on different shards."""

from memfold.engine.events import Scope
from memfold.engine.redis import keys


def on_each_shard(memory):
    names = {keys.shard_of(Scope(memory.tenant, name), 2): name for name in "abcdefgh"}
    return [memory.scoped(names[number]) for number in range(2)]

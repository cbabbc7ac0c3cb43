"""Taking Redis from format 1 to 2, after which an earlier release's client or worker is asked to upgrade.

Digests are not converted. They lack today's stamp, so no client reads them, and the worker writes them anew.
"""

import json

from memfold.engine.redis import keys
from memfold.engine.redis.connection import Op


def migrate(shards: int) -> Op[None]:
    store = json.loads((yield ("GET", keys.STORE)))
    if store["format"] == 1:
        for shard in map(keys.ShardKeys, range(shards)):
            yield ("DEL", shard.prefix + "seen")  # A Bloom filter, whose job the roster has.
            yield ("HDEL", shard.state, "roster_head")
            for id, _ in (yield ("XREVRANGE", shard.feed, "+", "-", "COUNT", 1)):
                yield ("HSET", shard.newest, "*", id)  # Whose pointers these are is not known, so every read waits.
        yield ("SET", keys.STORE, json.dumps(store | {"format": 2}))

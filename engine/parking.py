"""What takes the place of an event that cannot be handled as it is, so that later events keep their positions."""

from memfold.engine import codec
from memfold.engine.events import INTERNAL, Record, digest
from memfold.engine.redis.log import Entry

PARKED = INTERNAL + "parked"


def wrapped(record: Record) -> Record:
    """For the archive: all of the event is kept, inside one of the engine's own."""
    data, meta = codec.unpack_with_meta(record.payload)
    payload = codec.pack({"kind": record.kind, "time": record.time, "data": data}, meta)
    return Record(record.id, PARKED, payload, record.logged, record.logged, record.session)


def notice(id: str) -> Entry:
    """For a context: a record that says that an event is left out."""
    data = {"text": "an event is left out here, because it could not be read"}
    payload = codec.pack(data)
    return Entry(id, "omission", None, payload, len(payload), digest("omission", data), large=False)

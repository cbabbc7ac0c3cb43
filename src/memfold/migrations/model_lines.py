"""9c5d73e did not say which lines of a summary the model wrote. All of those in its answers count as the model's."""

import msgspec
from msgspec.structs import replace

from memfold.engine import codec
from memfold.engine.archive.interface import Archive
from memfold.engine.settings import Policy
from memfold.projections.line import Line
from memfold.projections.summaries.jobs import KeptChunk, Summarised


def migrate(archive: Archive, _: Policy) -> None:
    for stored in archive.scopes():
        for item in archive.items("answers", stored.id):
            if item.owner == "summaries":
                old = codec.thaw(item.data, Summarised)
                if (new := replace(old, lines=_marked(old.lines), session=_marked(old.session))) != old:
                    archive.put("answers", stored.id, [replace(item, data=codec.freeze(msgspec.to_builtins(new)))])
        for item in archive.items("kept", stored.id):
            if item.owner == "summaries" and (chunk := codec.thaw(item.data, KeptChunk)).status == "model":
                story = chunk.story and replace(chunk.story, lines=_marked(chunk.story.lines))
                if (kept := replace(chunk, lines=_marked(chunk.lines), story=story)) != chunk:
                    archive.put("kept", stored.id, [replace(item, data=codec.freeze(kept))])


def _marked(lines: list[Line]) -> list[Line]:
    return lines if any(line.written for line in lines) else [replace(line, written=True) for line in lines]

"""The commands that bring logs in and take them out."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile

import click

from memfold import Memory, NotFound, Unavailable
from memfold.cli.common import count, json_option, or_everywhere, print_json, progress_bar, say, with_memory
from memfold.cli.notes import import_notes
from memfold.cli.reading import existing
from memfold.client.operator import Operator
from memfold.embedded.projects import project_root, project_scope
from memfold.engine import private
from memfold.engine.events import Record
from memfold.hooks import off_record
from memfold.projections import questions
from memfold.replay.transcripts import markdown, reading
from memfold.replay.transcripts.importer import Imported, Importer, files_in

_SHOWN_LINES = 50


class _Projects:
    """Gives each session the scope of its project. One whose log names no folder stays in the memory's own."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self.scopes: dict[str, str] = {}
        self.excluded: set[Path] = set()

    def route(self, folder: str) -> Operator | None:
        memory = self.memory_of(folder)
        return Operator(memory) if memory else None

    def memory_of(self, folder: str) -> Memory | None:
        if not folder:
            return self._memory
        if (scope := project_scope(folder)) is None:
            self.excluded.add(project_root(folder))
            return None
        self.scopes[scope] = str(project_root(folder))
        return self._memory.scoped(scope)


def import_files(
    memory: Memory, paths: list[Path], by_project: bool = False, user_prefix: str | None = None
) -> Imported:
    """With a `user_prefix`, even an empty one, each user's memories go into the scope of that and their id."""
    projects, users = _Projects(memory), dict[str, str]()

    def of_user(user: str) -> Operator:
        scoped = memory.scoped(f"{user_prefix}{user}")
        users[scoped.scope] = user
        return Operator(scoped)

    files = [(file, name) for file, name in files_in(paths) if file in paths or not off_record.is_marked(file)]
    if not files:
        raise NotFound(f"there is no {', '.join(reading.SUFFIXES)} file in {', '.join(map(str, paths))}")
    with progress_bar("Importing") as update:
        update(total=sum(path.stat().st_size for path, _ in files if path.exists()))
        importer = Importer(
            Operator(memory),
            lambda size: update(advance=size),
            cache(projects.route) if by_project else None,
            None if user_prefix is None else of_user,
        )
        for path, name in files:
            if path.suffix.lower() not in markdown.SUFFIXES:
                importer.file(path, name)
            elif own := projects.memory_of(str(path.absolute().parent)) if by_project else memory:
                import_notes(own, path, importer.report)
    report = importer.report
    report.scopes = projects.scopes | users
    notes = [f"{root} is excluded, so its sessions are left out" for root in sorted(projects.excluded)]
    if by_project and "" in importer.folders:
        notes.append(f"Logs that name no folder went into the scope {memory.scope!r}")
    if not by_project and len(roots := {project_root(folder) for folder in importer.folders if folder}) > 1:
        notes.append(
            f"Sessions of {len(roots)} projects now share the scope {memory.scope!r}; "
            "--by-project gives each project its own"
        )
    report.notes[:0] = notes
    return report


def _wait_for_views(memory: Memory) -> None:
    """An embedded worker stops with this command, so its model work is waited for while it makes headway."""
    while not memory.stats()["model_paused"]:
        with suppress(Unavailable):
            return memory.sync(timeout=5)
    say(f"Model work is paused ({memory.stats()['model_paused']}). It goes on whenever the store is open.", err=True)


@click.command("import")
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--by-project", is_flag=True, help="Put each session in the scope of the project that it ran in.")
@click.option("--by-user", is_flag=True, help="Put each of mem0's memories in the scope that its user_id names.")
@click.option("--prefix", default="", help="With --by-user, what each scope's name starts with, such as user:")
@or_everywhere
@with_memory
@json_option
def import_(
    memory: Memory, paths: tuple[Path, ...], by_project: bool, by_user: bool, prefix: str, as_json: bool
) -> None:
    """Import logs from files and folders. A second run adds only what is new.

    It reads chat and Responses items; the transcripts of Claude Code, Codex, Gemini CLI, Qwen Code, Cursor, Copilot
    CLI, pi, OpenClaw and SWE-agent; ChatGPT's export, ShareGPT, mem0's memories, and memfold's own export.
    A Markdown file that you name, such as CLAUDE.md, becomes facts and rules.
    """
    if by_user and by_project:
        raise click.UsageError("give either --by-user or --by-project")
    if prefix and not by_user:
        raise click.UsageError("--prefix goes with --by-user")
    logs = [path for path in paths if path.suffix.lower() not in markdown.SUFFIXES]
    if click.get_current_context().params["everywhere"] and (by_project or by_user or logs):
        raise click.UsageError("--everywhere takes only Markdown files, since no conversation may cross projects")
    report = import_files(memory, list(paths), by_project, prefix if by_user else None)
    if Operator(memory).embedded:
        for scope in (memory.scope, *report.scopes):
            _wait_for_views(memory.scoped(scope))
    for lines in (report.notes, report.problems):
        for line in lines[:_SHOWN_LINES]:
            say(line, err=True)
        if len(lines) > _SHOWN_LINES:
            say(f"... and {len(lines) - _SHOWN_LINES:,} more; --json lists them all", err=True)
    if as_json:
        print_json(report)
    else:
        for scope, root in sorted(report.scopes.items()):
            say(f"{scope}: {root}")
        known = f", {report.known:,} imported before" if report.known else ""
        erased = f", {report.erased:,} left out as erased" if report.erased else ""
        problems = f", {count(len(report.problems), 'problem')}" if report.problems else ""
        say(
            f"{count(report.files, 'file')}, {count(report.sessions, 'session')}: "
            f"{count(report.added, 'event')} added{known}{erased}{problems}"
        )
    sys.exit(1 if report.problems else 0)


def _records(memory: Memory) -> Iterator[Record]:
    """Every event of the scope, in the archive's order, the engine's own too."""
    after: int | None = 0
    while after is not None:
        page, after = Operator(memory).ask(questions.History(after))
        yield from page


def _exported(memory: Memory, session: str | None, derived: bool) -> Iterator[str]:
    place: questions.ExportPlace | None = questions.ExportPlace()
    while place:
        page, place = Operator(memory).ask(questions.Export(session, derived, place))
        yield page


def _export_fixture(memory: Memory, folder: Path, session: str | None, as_json: bool) -> None:
    from memfold.replay.drift.export import export
    from memfold.replay.drift.playback import Recording

    if Operator(memory).embedded:
        _wait_for_views(memory)
    policy, projections = Operator(memory).ask(questions.FixtureSettings())
    log = Recording(list(_records(memory)), policy, projections)
    with redirect_stdout(sys.stderr):
        made = export(folder, log, session, lambda key: Operator(memory).ask(questions.RecordedAnswer(key)))
    if made.unanswered:
        advice = f"those summaries are extractive until you run `memfold drift {folder} --live --update`"
        say(f"The archive has no answer to {count(made.unanswered, 'request')}; {advice}.", err=True)
    if as_json:
        print_json(made)
    else:
        say(
            f"{folder}: {count(made.events, 'event')}, {count(made.compactions, 'compaction')}, "
            f"{count(made.answers, 'answer')}, and {count(made.expectations, 'expectation')} for you to review"
        )


@click.command()
@click.option("--session", help="Only this session. Default: the whole scope.")
@click.option("--derived", is_flag=True, help="After the events, write the facts and summaries made from them.")
@click.option("-o", "--output", type=click.Path(dir_okay=False, allow_dash=True), help="Default: stdout.")
@click.option(
    "--fixture",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write a fixture for `memfold drift`, with secrets masked. It calls no model.",
)
@with_memory
@json_option
def export(
    memory: Memory, session: str | None, derived: bool, output: str | None, fixture: Path | None, as_json: bool
) -> None:
    """Write events as JSON lines, which `memfold import` reads back, or as a fixture."""
    if output and fixture:
        raise click.UsageError("give either --output or --fixture")
    if derived and fixture:
        raise click.UsageError("a fixture has its summaries already; leave out --derived")
    if session:
        existing(memory, session)
    if fixture:
        return _export_fixture(memory, fixture, session, as_json)
    pages = _exported(memory, session, derived)
    if not output or output == "-":
        return click.open_file("-", "w", encoding="utf-8").writelines(pages)
    with TemporaryFile("w+", encoding="utf-8") as whole:  # An export that fails must not replace an earlier one.
        whole.writelines(pages)
        whole.seek(0)
        try:
            with private.open_file(Path(output), "w", encoding="utf-8") as file:
                file.writelines(whole)
        except OSError as error:
            raise click.FileError(output, error.strerror) from None

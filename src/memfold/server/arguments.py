"""What each request holds. Names travel in the query or the body, since a path cannot hold every name."""

from typing import Annotated, Any, Literal, cast

from pydantic import BaseModel, ConfigDict, Field, StrictBool

from memfold.projections.context.window import LONGEST_QUERY
from memfold.projections.results import FACT_KINDS, ROLES

Name = Annotated[str, Field(min_length=1, max_length=256)]
Time = Annotated[
    str, Field(description="An ISO date or time. With no zone, it is UTC.", examples=["2026-01-05T09:30:00Z"])
]
Budget = Annotated[int, Field(ge=1, le=10**9, description="In tokens.")]
Position = Annotated[int, Field(ge=0, le=10**9)]
Kind = Annotated[str, Field(json_schema_extra={"enum": [*FACT_KINDS]})]
Words = Annotated[str, Field(max_length=LONGEST_QUERY)]
Labels = Annotated[dict[str, Any], Field(description="Your own labels.", examples=[{"ticket": 42}])]
Scopes = Annotated[list[Name], Field(description="Other scopes of the tenant to read from.")]


class InScope(BaseModel):
    model_config = ConfigDict(extra="forbid")

    # A missing one is None, since older FastAPIs validate any other default. `null` and "" are refused.
    scope: Name = Field(
        default_factory=lambda: cast(str, None), description="Required, unless the server was started with --scope."
    )


class InSession(InScope):
    session: Name = Field(examples=["ticket-42"])


class OnTask(InSession):
    task: Name | None = Field(None, description="A name that sessions share, such as a ticket or a branch.")
    parent: Name | None = Field(None, description="The session whose sub-agent this one is.")


class Append(OnTask):
    messages: list[dict[str, Any]] = Field(
        max_length=1000,  # They are appended in one step, during which Redis serves nobody else.
        description="OpenAI chat messages, Responses items or Anthropic messages.",
        examples=[[{"role": "user", "content": "Where is order ORD-1042?"}]],
    )
    ids: list[Name | None] | None = Field(None, description="One for each message. A repeat of an id adds nothing.")
    at: Time | None = None
    meta: Labels | None = None


class Record(OnTask):
    kind: Name = Field(examples=["artifact"])
    data: Any = Field(examples=[{"path": "out.csv"}])
    id: Name | None = Field(None, description="A repeat of an id adds nothing.")
    at: Time | None = None
    meta: Labels | None = None


class GetContext(OnTask):
    budget: Budget = 4000
    query: str | None = Field(None, description="Adds standing rules, and what this recalls.")
    as_of: Name | None = Field(None, description="An event's id: the context just after that event.")
    also: Scopes = []
    format: str | None = Field(None, description="chat, responses or anthropic. Default: each message as it was given.")
    recall: bool = Field(False, description="With no query: recall for a user's turn that awaits its reply, once.")


class Rewind(InSession):
    count: Position = Field(strict=True, description="How many of the newest events to take back.", examples=[2])


class Remember(InScope):
    text: str = Field(examples=["The database is on port 5433"])
    kind: Kind = "fact"
    key: Name | None = Field(None, description="The fact replaces an earlier one with this key.")
    importance: float | None = Field(None, ge=0, le=1)
    at: Time | None = None
    pinned: StrictBool = Field(False, description="It never expires, and is in every context.")
    meta: Labels | None = None


class Revise(InScope):
    fact: Name = Field(description="A fact's id.")
    text: str = Field(examples=["The database is on port 5434"])
    pinned: StrictBool | None = Field(None, description="Default: as the old version was.")
    meta: Labels | None = None


class Withdraw(InScope):
    fact: Name = Field(description="A fact's id.")
    reason: str | None = Field(None, description="Why it holds no more.")


class GetBriefing(InScope):
    budget: Budget = 2000
    task: Name | None = None


class ListAttempts(InScope):
    tool: Name | None = None
    arguments: Any = Field(None, description="Some or all of a call's, or a text that is in them.")
    failed: StrictBool | None = None
    limit: int = Field(20, ge=1, le=1000)


class GetWarning(InScope):
    tool: Name = Field(examples=["fetch"])
    arguments: Any = Field(examples=[{"url": "https://alder.example/pricing"}])


class Recall(InScope):
    query: str = Field(examples=["which port?"])
    limit: int = Field(10, ge=1, le=1000)
    kind: Annotated[str, Field(json_schema_extra={"enum": ["event", "summary", *FACT_KINDS]})] | None = None
    session: Name | None = None
    since: Time | None = None
    until: Time | None = None
    role: Annotated[str, Field(json_schema_extra={"enum": [*ROLES]})] | None = None
    where: dict[str, Any] | None = Field(None, description="Values that a hit's `meta` must have.")
    also: Scopes = []


class Forget(InScope):
    session: Name | Literal[""] | None = Field(None, examples=["ticket-42"])
    event: Name | None = Field(None, description="One event of `session`.")
    fact: Name | None = Field(None, description="A fact's id.")
    whole: Literal["scope", "tenant"] | None = Field(None, description="This scope, or every scope of the tenant.")
    dry_run: bool = Field(False, description="Only says what would go.")


class Scan(InScope):
    text: str = Field(min_length=3, description="Exactly as it was written.", examples=["ORD-1042"])


class QueryProjection(InScope):
    projection: Name = Field(description="The name of one of the worker's `projections`.", examples=["spend"])
    arguments: dict[str, Any] = Field({}, description="For its `query` method.", examples=[{"vendor": "paper"}])


class Sync(InScope):
    timeout: float = Field(30, ge=1, le=300, description="In seconds.")


class ListEvents(InSession):
    start: Position = Field(0, description="The position of the first event.")
    limit: int = Field(100, ge=1, le=1000)


class GetExport(InScope):
    derived: bool = Field(False, description="After the events, give the facts and summaries made from them.")


class GetEvent(InScope):
    session: str = Field("", max_length=256, description="Empty for a remembered fact.")
    id: Name


class OpenEvent(GetEvent):
    masked: bool = Field(False, description="Masks its secrets. Ask for this where a model will read it.")


class GetSummary(InScope):
    level: Literal["project", "week", "day", "session", "chunk", "open", "file"] = "project"
    key: str | None = Field(
        None, description="A date, a session's name, a file's path, or one of a summary's `children`."
    )


class ListFacts(InScope):
    kind: Kind | None = None
    key: Name | None = None
    as_of: Time | None = None
    history: bool = Field(False, description="Adds the facts that were replaced.")


class GetStats(InScope):
    history: bool = Field(False, description="Adds samples over time.")


# Of the dashboard's own routes. `mark` has words to mark in the text.


class ListSteps(ListEvents):
    mark: Words = ""


class GetStep(GetEvent):
    """`exact` is a text to show and mark in place of words. It may be a secret, so this travels in a body."""

    mark: Words = ""
    exact: Words = ""
    whole: bool = False


class Strike(InScope):
    line: str
    task: Name | None = None


class GetReplay(InSession):
    as_of: Name
    budget: Budget | None = None


class Search(InScope):
    query: Words
    kind: Annotated[str, Field(pattern=f"^(event|summary|{'|'.join(FACT_KINDS)})$")] | None = None


class Saying(InScope):
    words: Words

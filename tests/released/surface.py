"""The names and shapes that users' code depends on, as JSON values, and what counts as breaking them."""

import asyncio
import inspect
import json
import os
import sys
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path

import click
from structlog.testing import capture_logs
from support import assistant, run, user
from support.serving import serving

import memfold
from released import spend

WORKER = {"model": "scripted", "projections": [spend.PATH]}
"""The settings of the worker that `printed` and `answered` need."""

_INTEGRATIONS = {"tools": "MemoryTools", "openai_agents": "MemfoldSession", "langchain": "MemfoldMiddleware"}
_DOCUMENTED = {"Projection": ("apply",), "Fold": ("set_timer",), "Event": ("at",), "MemfoldMiddleware": ()}
"""Of these classes, only these members are public."""
_PROTOCOLS = ("__enter__", "__exit__", "__aenter__", "__aexit__")
_LIMITS = {"minimum": min, "minLength": min, "maximum": max, "maxLength": max, "maxItems": max}
"""Each limit, and which of two values allows more."""
_OPAQUE = {"data", "messages", "differences", "summaries", "parts"}
"""Fields whose keys come from the data."""


def breaks(released, today, path=""):
    """What `today` has removed or changed. It may add anything but a requirement, and may loosen a limit."""
    if isinstance(released, dict) and isinstance(today, dict):
        found = []
        for name, value in released.items():
            where = f"{path}/{name}"
            if name in _LIMITS:
                if _LIMITS[name](value, now := today.get(name, value)) != now:
                    found.append(f"{where} was {value}, and is {now}")
            elif name not in today:
                found.append(f"{where} is gone")
            elif name == "required" and isinstance(value, list):
                found += [f"{where} now has {each}" for each in today[name] if each not in value]
            else:
                found += breaks(value, today[name], where)
        return found
    if isinstance(released, list) and isinstance(today, list):
        return [f"{path} has lost {each!r}" for each in released if each not in today]
    return [] if released == today else [f"{path} was {released!r}, and is {today!r}"]


def signature(function):
    parameters, required = {}, []
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            parameters["*" if each.kind == each.VAR_POSITIONAL else "**"] = {}
            continue
        parameters[each.name] = described = {"kind": each.kind.description}
        if each.kind != each.KEYWORD_ONLY:
            described["position"] = position
        if each.default is each.empty:
            required.append(each.name)
        else:
            described["default"] = repr(each.default)
    return {"parameters": parameters, "required": required, "awaited": inspect.iscoroutinefunction(function)}


def _class(kind):
    if issubclass(kind, Exception):
        return {"bases": [base.__name__ for base in kind.__mro__[1:-3]]}
    public = [name for name in dir(kind) if not name.startswith("_") or name in _PROTOCOLS]
    fields = getattr(kind, "__match_args__", ())
    members = {}
    for name in _DOCUMENTED.get(kind.__name__, public):
        if name in _PROTOCOLS:
            members[name] = {}
        elif name not in fields and hasattr(kind, name):
            members[name] = signature(member) if callable(member := getattr(kind, name)) else {}
    described = {"members": members}
    if fields:
        described["fields"] = {name: position for position, name in enumerate(fields)}
        parameters = inspect.signature(kind).parameters.values()
        described["defaults"] = {each.name: repr(each.default) for each in parameters if each.default is not each.empty}
    # The library makes the rest itself, so their constructors are its own.
    if kind.__name__ in ("Memory", "AsyncMemory", "Source", *_INTEGRATIONS.values()):
        described["constructor"] = signature(kind)
    if kind is memfold.Projection:
        described["defaults"] = {"version": kind.version, "schema": kind.schema}
    return described


def python():
    found = {name: getattr(memfold, name) for name in memfold.__all__}
    for module, name in _INTEGRATIONS.items():
        found[f"integrations.{module}.{name}"] = getattr(import_module(f"memfold.integrations.{module}"), name)
    return {name: _class(each) if inspect.isclass(each) else {} for name, each in found.items()}


def commands():
    main = entry_points(group="console_scripts")["memfold"].load()
    context = click.Context(main)
    found = {name: main.get_command(context, name) for name in main.list_commands(context)}
    return {name: _command(command) for name, command in {"memfold": main, **found}.items()}


def _command(command):
    options, arguments, required = {}, {}, []
    for each in command.params:
        info = each.to_info_dict()
        kind = info["type"]
        described = {"values": 0 if info.get("is_flag") else each.nargs}
        if isinstance(info["default"], str | int | float):
            described["default"] = info["default"]
        optional = {"choices": list(kind.get("choices", ())) or None, "variable": each.envvar}
        optional |= {"minimum": kind.get("min"), "maximum": kind.get("max")}
        described |= {name: value for name, value in optional.items() if value is not None}
        if isinstance(each, click.Argument):
            names = [f"argument {len(arguments) + 1}"]
            arguments[names[0]] = described
        else:
            names = [*each.opts, *each.secondary_opts]
            options |= dict.fromkeys(names, described)
        if each.required:
            required.append(names[0])
    return {"arguments": arguments, "options": options, "required": required}


def _schema(schema, document):
    """A JSON Schema with its references followed, its alternatives merged, and its prose left out."""
    if reference := schema.get("$ref"):
        target = document["components"]["schemas"][reference.rpartition("/")[2]]
        return _schema(target | {name: value for name, value in schema.items() if name != "$ref"}, document)
    found, types = {}, schema.get("type", [])
    types = [types] if isinstance(types, str) else [*types]
    for alternative in schema.get("anyOf", ()):
        found |= _schema(alternative, document)
        types += found["types"]
    found["types"] = sorted(set(types))
    found |= {name: schema[name] for name in ("default", "enum", *_LIMITS) if name in schema}
    if schema.get("items", False) is not False:  # A tuple has `false`.
        found["items"] = _schema(schema["items"], document)
    if "properties" in schema:
        found["fields"] = {name: _schema(each, document) for name, each in schema["properties"].items()}
    return found


def _arguments(schema, document):
    if reference := schema.get("$ref"):
        schema = document["components"]["schemas"][reference.rpartition("/")[2]]
    return {"fields": _schema(schema, document).get("fields", {}), "required": schema.get("required", [])}


def routes(url):
    with serving(url) as client:
        document = client.get("/openapi.json").json()
    found = {}
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            query = route.get("parameters", ())
            given = {
                "properties": {each["name"]: each["schema"] for each in query},
                "required": [each["name"] for each in query if each.get("required")],
            }
            body, result = (
                part.get("content", {}).get("application/json", {}).get("schema", {})
                for part in (route.get("requestBody", {}), route["responses"].get("200", {}))
            )
            found[f"{method.upper()} {path}"] = {
                "query": _arguments(given, document),
                "body": _arguments(body, document),
                "result": _schema(result, document),
            }
    return found


def tools(memory):
    definitions = import_module("memfold.integrations.tools").MemoryTools(memory).definitions
    return {each["function"]["name"]: _arguments(each["function"]["parameters"], {}) for each in definitions}


def mcp_tools(url):
    from mcp import ClientSession, StdioServerParameters, stdio_client

    async def listed():
        words = ["-m", "memfold", "mcp", "--store", url]
        server = StdioServerParameters(command=sys.executable, args=words, env=dict(os.environ))
        async with stdio_client(server, sys.__stderr__) as streams, ClientSession(*streams) as session:
            await session.initialize()
            return (await session.list_tools()).tools

    return {each.name: _arguments(each.input_schema, {}) for each in asyncio.run(listed())}


def shape(value):
    """The path of each field in a JSON value, with the types that it has there other than null."""
    found = {}

    def visit(value, path):
        types = found.setdefault(path, set())
        if value is not None:
            types.add("number" if type(value) in (int, float) else type(value).__name__)
        if path.rpartition(".")[2] in _OPAQUE:
            return
        if isinstance(value, list):
            for each in value:
                visit(each, f"{path}[]")
        elif isinstance(value, dict):
            for name, each in value.items():
                # Consumer groups are named by the worker's views.
                visit(each, f"{path}.{'*' if path.endswith('.groups') else name}")

    visit(value, "$")
    return {path: sorted(types) for path, types in sorted(found.items())}


def _fill(memory):
    session = memory.session("ticket")
    messages = [user("Move the billing database to the new host."), assistant("Moved 12 tables to the new host.")]
    session.extend(messages, ids=["ask", "reply"], at="2026-01-05T09:00Z")
    session.record("purchase", {"vendor": "paper"}, id="no-price", at="2026-01-05T09:01Z")
    session.record("decision", "Keep the old host for a week.", id="decided", at="2026-01-05T09:02Z")
    session.end()
    memory.remember("The database is on port 5432", key="db.port", at="2026-01-01")
    memory.remember("The database is on port 5433", key="db.port", at="2026-01-04")
    memory.sync()
    return next(fact.id for fact in memory.facts() if fact.kind == "decision")


def printed(memory, url):
    """The shape of what each command prints with --json. It writes into the working folder."""
    decision, found = _fill(memory), {}
    Path("chat.json").write_text(json.dumps([user("Where is order ORD-1042?")]), encoding="utf-8")

    def note(line, *more, store=url, code=0):
        with capture_logs():  # The worker is in this process, and would log into the command's output.
            output = run(*line.split(), *more, "--json", store=store, code=code).stdout
        found[line] = shape(json.loads(output))

    for line in (
        "sessions",
        "context ticket --query port",
        "tail ticket",
        "tail ticket --event ask",
        "summary",
        "summary session ticket",
        "summary week --on 2026-01-05 --tree",
        "summary chunk ticket#0 --line 1",
        "facts --history",
        "recall port",
        "remember Tuesday",
        "retry",
        "status",
        "doctor",
        "verify",
        "rebuild",
        "rebuild --estimate",
        "rebuild --compare",
        "rebuild --promote",
        "rebuild --discard",
        "backup copy",
        "export --fixture case",
    ):
        note(line)
    note("drift case", store=None)
    unmet = 'format = 1\n[[keep]]\ntext = "The moon is made of cheese."\nin = ["project"]\n'
    Path("case/expectations.toml").write_text(unmet, encoding="utf-8")
    note("drift case --verbose", store=None, code=1)
    note("import chat.json")
    note("forget --fact", decision)
    note("forget --session ticket")
    return found


def demonstrated():
    return shape(json.loads(run("demo", "--json", store="demo").stdout))


def answered(memory, url):
    """The status and shape of each route's answer, and of the errors that clients branch on."""
    decision, found = _fill(memory), {}
    with serving(url) as client:

        def note(route, case="", **given):
            method, path = route.split()
            reply = client.request(method, path, **{"json" if method == "POST" else "params": given})
            described = {"status": reply.status_code, "shape": shape(reply.json())}
            if reply.is_error:
                described["error"] = reply.json()["error"]
            found[f"{route} {case}".strip()] = described

        note("POST /v1/append", session="other", messages=[user("Hello")], ids=["1"])
        note("POST /v1/append", "with a used id", session="other", messages=[user("Goodbye")], ids=["1"])
        note("POST /v1/record", session="other", kind="artifact", data={"path": "out.csv"})
        note("POST /v1/context", session="ticket", query="port")
        note("POST /v1/context", "with no room", session="ticket", budget=1)
        note("POST /v1/end", session="other")
        note("POST /v1/remember", text="The depot opens at six.")
        note("POST /v1/sync")
        note("POST /v1/recall", query="port")
        note("POST /v1/recall", "with an unknown argument", query="port", scoop="other")
        note("GET /v1/scopes")
        note("GET /v1/sessions")
        note("GET /v1/events", session="ticket")
        note("GET /v1/event", session="ticket", id="ask")
        note("GET /v1/event", "that is not there", session="ticket", id="none")
        note("GET /v1/summary")
        note("GET /v1/facts", history=True)
        note("GET /v1/stats", history=True)
        note("POST /v1/forget", fact=decision)
    return found

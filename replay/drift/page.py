"""Reports as one HTML page that loads nothing and runs no script."""

from collections.abc import Iterable, Sequence
from html import escape

from memfold.replay.drift import terminal
from memfold.replay.drift.baseline import Place
from memfold.replay.drift.comparison import Pair, Report, Retention
from memfold.replay.drift.context_checks import Seen
from memfold.replay.drift.detector import Finding

_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><title>memfold drift</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --bad: #d1453b; --good: #2c8a55; --rule: #8885 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin: 2.5rem 0 0; border-top: 1px solid var(--rule); padding-top: 1rem } h2 + p { margin-top: 0 }
table { width: 100%; border-collapse: collapse; table-layout: fixed }
td, th { text-align: left; vertical-align: top; padding: .3rem .5rem; border-bottom: 1px solid var(--rule) }
td, h2, pre, summary { overflow-wrap: anywhere } pre { white-space: pre-wrap; margin: 0 }
ul { margin: 0; padding: 0; list-style: none } small { opacity: .75 } summary { cursor: pointer; padding: .2rem 0 }
del, ins { display: block; text-decoration: none; padding: 0 .3rem }
del { background: #d1453b28 } ins { background: #2c8a5528 } .bad { color: var(--bad) } .good { color: var(--good) }
svg { width: 100%; display: block } svg text { fill: currentColor; font-size: 12px }
svg line { stroke: var(--rule) } polyline { fill: none; stroke: #3b76d1; stroke-width: 2 } circle { fill: #3b76d1 }
rect.good, rect.bad { fill: currentColor } .strip { height: 1.1rem }
</style><h1>memfold drift</h1>
"""
_WIDTH, _HEIGHT, _LEFT, _TOP = 1000, 150, 50, 12


def render(reports: Sequence[Report]) -> str:
    rows = [
        f'<li>{_status(report)} <a href="#report-{index}">{escape(report.name)}</a></li>'
        for index, report in enumerate(reports)
    ]
    sections = "".join(_section(index, report) for index, report in enumerate(reports))
    return f"{_HEAD}<ul>{''.join(rows)}</ul>{sections}</html>\n"


def _status(report: Report) -> str:
    return f'<b class="{"bad" if report.failed else "good"}">{report.status}</b>'


def _table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """The cells are HTML."""
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f"<table><tr>{''.join(f'<th>{heading}</th>' for heading in headings)}</tr>{body}</table>"


def _section(index: int, report: Report) -> str:
    parts = [f'<h2 id="report-{index}">{_status(report)} {escape(report.name)}</h2>']
    groups = terminal.grouped(report.findings)
    headline = terminal.headline(report, [finding for finding, _ in groups])
    parts += [f"<p>{escape(text)}</p>" for text in (headline, report.error, *report.notes) if text]
    if report.findings:
        rows = (_finding(*group) for group in groups)
        parts += ["<h3>Findings</h3>", _table(("What and where", "Change"), rows)]
    if report.retention and report.retention[0].traces:
        parts += ["<h3>Retention</h3>", _plot(report.retention), _strips(report.retention[0])]
    drifted = {finding.place for finding in report.findings if finding.weight == "drift"}
    if report.seen:
        parts += ["<h3>What the agent sees</h3>", *(_seen(seen, seen.place in drifted) for seen in report.seen)]
    if report.summaries:
        parts += ["<h3>Summaries</h3>", *(_pair(pair, pair.place in drifted) for pair in reversed(report.summaries))]
    return "\n".join(parts)


def _finding(finding: Finding, places: list[str]) -> tuple[str, str]:
    runs = f", in {finding.runs} of the runs" if finding.runs else ""
    cause = f" <b>from the {finding.cause}</b>" if finding.cause else ""
    step = f"<br>{escape(finding.place)}: {escape(finding.step)}" if finding.step else ""
    what = f"{_name(finding.kind, finding.weight == 'drift')} <small>{finding.weight}{runs}</small>"
    texts = (("del", finding.before), ("ins", finding.after), ("pre", finding.detail))
    change = "".join(f"<{tag}>{escape(text)}</{tag}>" for tag, text in texts if text)
    return f"{what}{cause}<br>{escape(', '.join(places))}{step}", change


def _plot(runs: list[Retention]) -> str:
    steps = max(len(run.steps) for run in runs)

    def x(index: int) -> float:
        return round(_LEFT + (_WIDTH - _LEFT) * (index + 0.5) / steps, 1)

    def y(share: float) -> float:
        return round(_TOP + _HEIGHT * (1 - share), 1)

    parts = [
        f'<line x1="{_LEFT}" x2="{_WIDTH}" y1="{y(s)}" y2="{y(s)}"/><text x="0" y="{y(s) + 4}">{s:.0%}</text>'
        for s in (0, 0.5, 1)
    ]
    parts += [
        f'<text x="{x(index)}" y="{y(0) + 16}" text-anchor="middle">{index + 1}</text>'
        for index in range(0, steps, -(-steps // 30))
    ]
    for number, run in enumerate(runs):
        known = [(index, share) for index, share in enumerate(run.shares) if share is not None]
        points = " ".join(f"{x(index)},{y(share)}" for index, share in known)
        parts.append(f'<polyline points="{points}" opacity="{0.35 if number else 1}"/>')
        if number:  # Only the first run has marks.
            continue
        for index, share in known:
            title = f"<title>step {index + 1}, {escape(run.steps[index])}: {share:.0%}</title>"
            parts.append(f'<circle cx="{x(index)}" cy="{y(share)}" r="4">{title}</circle>')
    label = "The share of what must be kept that is held, after each compaction"
    parts.append(f'<text x="{_LEFT}" y="{y(0) + 36}">{label}</text>')
    return f'<svg viewBox="0 0 {_WIDTH} {y(0) + 46}" role="img" aria-label="{label}">{"".join(parts)}</svg>'


def _strips(run: Retention) -> str:
    rows = []
    for trace in sorted(run.traces, key=lambda trace: bool(trace.held[-1])):
        cells = "".join(
            f'<rect x="{index}" y="{0 if held else 0.3}" width=".9" height="{1 if held else 0.4}" '
            f'class="{"good" if held else "bad"}"><title>step {index + 1}, {escape(run.steps[index])}</title></rect>'
            for index, held in enumerate(trace.held)
            if held is not None
        )
        label = f'role="img" aria-label="{"kept" if trace.held[-1] else "not kept"}"'
        strip = f'<svg class="strip" viewBox="0 0 {len(run.steps)} 1" preserveAspectRatio="none" {label}>{cells}</svg>'
        rows.append((f"{escape(trace.text)} <small>{escape(trace.place)}</small>", strip))
    table = _table(("Must keep", "Held (tall) or not (thin), step by step"), rows)
    return _details("Each expectation", table, opened=not all(trace.held[-1] for trace in run.traces))


def _name(text: str, drifted: bool) -> str:
    return f'<b class="{"bad" if drifted else ""}">{escape(text)}</b>'


def _details(title: str, body: str, *, opened: bool) -> str:
    return f"<details{' open' if opened else ''}><summary>{title}</summary>{body}</details>"


def _seen(seen: Seen, drifted: bool) -> str:
    return _details(_name(seen.place, drifted), f"<pre>{escape(seen.error or seen.text)}</pre>", opened=drifted)


def _pair(pair: Pair, drifted: bool) -> str:
    sides = (_side(pair.before, pair.after, "del"), _side(pair.after, pair.before, "ins"))
    state = "drift" if drifted else "same" if pair.before.lines == pair.after.lines else "differs"
    title = f"{_name(pair.place, drifted)} <small>{state}</small>"
    headings = (f"Before: {pair.before.tokens:,} tokens", f"After: {pair.after.tokens:,} tokens")
    return _details(title, _table(headings, [sides]), opened=drifted or pair.place == "project")


def _side(place: Place, other: Place, tag: str) -> str:
    shared, rows = {line.text for line in other.lines}, []
    for line in place.lines:
        row = f"<small>{escape(line.kind)}</small> {escape(line.text)}"
        rows.append(f"<li>{row}</li>" if line.text in shared else f"<li><{tag}>{row}</{tag}></li>")
    return f"<ul>{''.join(rows)}</ul>"

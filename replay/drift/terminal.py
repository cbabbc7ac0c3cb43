"""A report as text. Each line comes with the colour that a terminal may give it."""

from collections import Counter
from collections.abc import Iterator

from memfold.engine.tokens import clip
from memfold.replay.drift.comparison import Report, Retention
from memfold.replay.drift.detector import Finding

_SHOWN = 25
_LISTED = ("drift", "accepted")
_PLACES = 4
_BARS = "▁▂▃▄▅▆▇█"
_WIDEST = 60
_COLOURS = {"+": "green", "-": "red"}


def headline(report: Report, listed: list[Finding]) -> str:
    weights = Counter(finding.weight for finding in listed)
    parts = [report.mode]
    if len(report.retention) > 1:
        parts.append(f"{len(report.retention)} runs")
    if report.mode == "live":
        parts.append(f"{report.calls:,} calls")
    if report.retention:
        parts.append(f"compactions: {len(report.retention[0].steps):,}")
    if report.summaries:
        sizes = [sum(getattr(pair, side).tokens for pair in report.summaries) for side in ("before", "after")]
        parts.append(f"{sizes[0]:,} → {sizes[1]:,} tokens" if sizes[0] != sizes[1] else f"{sizes[0]:,} tokens")
    if report.seen:
        parts.append(f"reads: {len(report.seen):,}")
    parts += [f"{count:,} {weight}" for weight, count in sorted(weights.items())]
    causes = Counter(finding.cause for finding in listed if finding.cause)
    return ", ".join(parts + [f"{count:,} from the {cause}" for cause, count in causes.items()])


def grouped(findings: list[Finding]) -> list[tuple[Finding, list[str]]]:
    """A fault in a chunk shows again in every summary above it. It is told once, with all its places."""
    groups: dict[tuple[str, ...], tuple[Finding, list[str]]] = {}
    for each in findings:
        key = (each.weight, each.cause, each.kind, each.before, each.after, each.detail)
        first, places = groups.setdefault(key, (each, []))
        places.append(each.place)
        if each.step.startswith("vanished") and not first.step.startswith("vanished"):
            groups[key] = (each, places)
    return sorted(groups.values(), key=lambda group: group[0].weight != "drift")


def lines(report: Report, *, everything: bool = False) -> Iterator[tuple[str, str | None]]:
    status = report.status.upper() if report.failed else report.status
    found = grouped(report.findings)
    groups = [group for group in found if everything or group[0].weight in _LISTED]
    counts = headline(report, [finding for finding, _ in groups])
    yield f"{status} {report.name} ({counts})", "red" if report.failed else "green"
    if report.error:
        yield f"  {report.error}", None
    for finding, places in groups if everything else groups[:_SHOWN]:
        yield from _finding(finding, places, len(report.retention))
    if not everything and len(groups) > _SHOWN:
        yield f"  ... and {len(groups) - _SHOWN:,} more; --verbose lists them all", None
    if slight := Counter(finding.weight for finding, _ in found if not everything and finding.weight not in _LISTED):
        yield f"  --verbose also lists {', '.join(f'{n:,} {weight}' for weight, n in sorted(slight.items()))}", None
    if everything:
        for seen in report.seen:
            yield f"  {seen.place}:", None
            yield from ((f"    {clip(row, 300)}", None) for row in seen.text.splitlines())
    for retention in report.retention:
        if retention.traces:
            kept = sum(bool(trace.held[-1]) for trace in retention.traces)
            yield f"  retention {_sparkline(retention)} {kept} of {len(retention.traces)} kept", None
    yield from ((f"  {note}", None) for note in report.notes)


def _finding(finding: Finding, places: list[str], runs: int) -> Iterator[tuple[str, str | None]]:
    where = ", ".join(places[:_PLACES])
    if len(places) > _PLACES:
        where += f" and {len(places) - _PLACES} more"
    asides: list[str] = [] if finding.weight == "drift" else [finding.weight]
    if finding.runs:
        asides.append(f"{finding.runs} of {runs} runs")
    if finding.cause:
        asides.append(f"from the {finding.cause}")
    aside = f" ({', '.join(asides)})" if asides else ""
    if finding.kind == "unrecorded":
        yield f"  no recorded answer for {where}{aside}; the request has changed:", "yellow"
        yield from ((f"    {clip(row, 300)}", _COLOURS.get(row[:1])) for row in finding.detail.split("\n"))
        return
    detail = f": {finding.detail}" if finding.detail else ""
    yield f"  {finding.kind} in {where}{aside}{detail}", "yellow"
    yield from ((f"    {s} {text}", _COLOURS[s]) for s, text in (("-", finding.before), ("+", finding.after)) if text)
    if finding.step:
        yield f"    {finding.place}: {finding.step}", None


def _sparkline(retention: Retention) -> str:
    """Where steps share a column, it shows the worst."""
    each = -(-len(retention.shares) // _WIDEST)
    columns = (retention.shares[start : start + each] for start in range(0, len(retention.shares), each))
    lows = (min((share for share in column if share is not None), default=None) for column in columns)
    return "".join("·" if low is None else _BARS[int(low * (len(_BARS) - 1))] for low in lows)

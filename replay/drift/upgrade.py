"""Tells the differences that an upgrade of memfold makes from those that the user made."""

from importlib.metadata import version

from memfold.engine.fold.projection import MAIN
from memfold.projections import built_in
from memfold.replay.drift.comparison import Report
from memfold.replay.drift.detector import Finding
from memfold.replay.drift.fixture import EXPECTATIONS

UPGRADE = "upgrade"
_OF_EXPECTATIONS = ("not kept", "forbidden", "over ceiling")


def maker() -> str:
    """This memfold, as a baseline names it. Between releases, the versions of the built-in projections tell."""
    views = ".".join(str(projection.version) for projection in built_in.layout()[MAIN])
    return f"memfold {version('memfold')} (views {views})"


def identity(finding: Finding) -> tuple[str, ...]:
    return finding.kind, finding.place, finding.before, finding.after, finding.detail


def explain(report: Report, made_by: str, unchanged: list[Finding]) -> None:
    """`unchanged` is what this memfold finds with none of the user's changes, against a baseline `made_by` another."""
    upgrades = set(map(identity, unchanged))
    for finding in report.findings:
        finding.cause = UPGRADE if identity(finding) in upgrades else ""
    if not (failing := [finding for finding in report.findings if finding.weight == "drift"]):
        return
    notes = [f"The baseline was made by {made_by or 'an earlier memfold'}, and this is {maker()}."]
    if marked := sum(finding.cause == UPGRADE for finding in failing):
        notes.append(
            f"What is marked comes from the upgrade ({marked:,} of {len(failing):,} findings): "
            "it shows with the fixture's own events and settings."
        )
    if any(finding.kind == "unrecorded" for finding in unchanged):
        notes.append(
            "The upgrade changed what the model is asked, so the recorded answers no longer fit. "
            "Before any change of your own, review it with --live, and accept it with --live --update."
        )
    elif marked:
        notes.append("Review it, and accept it with --update before any change of your own.")
    if any(finding.cause and finding.kind in _OF_EXPECTATIONS for finding in failing):
        notes.append(f"An update leaves {EXPECTATIONS} alone: edit what you no longer expect.")
    report.notes += notes

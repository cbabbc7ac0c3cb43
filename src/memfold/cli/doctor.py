"""The doctor command."""

import click

from memfold import Memory, StoreError, Unavailable
from memfold.cli.common import json_option, print_json, say, store_option
from memfold.client.doctor import Finding
from memfold.client.operator import Operator
from memfold.embedded.projects import is_user_store
from memfold.hooks import doctor as hooks


@click.command()
@store_option
@json_option
def doctor(store: str | None, as_json: bool) -> None:
    """Check Redis, Postgres, the workers, their disks, the model and the hooks, and say how to mend what is wrong.

    It exits with 1 if a check fails. Warnings do not count.
    """
    findings: list[Finding] = []
    try:
        with Memory(store, buffer=0) as memory:
            findings.extend(Operator(memory).examine())
    except (Unavailable, StoreError) as error:
        remedy = "check --store, and that Redis runs" if isinstance(error, Unavailable) else "see docs/operations.md"
        findings.append(Finding("store", "failure", str(error), remedy))
    if store is None or is_user_store(store):  # Hooks have nothing to do with a store that is named.
        findings.extend(hooks.examine())
    ok = all(each.level != "failure" for each in findings)
    if as_json:
        print_json({"ok": ok, "findings": findings})
    else:
        for each in findings:
            say(
                f"{each.level:8} {each.check:12} {each.found}"
                + (f"\n{'':21} To mend: {each.mend}" if each.mend else "")
            )
    if not ok:
        raise SystemExit(1)

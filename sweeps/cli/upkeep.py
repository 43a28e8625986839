"""`ecgclip status` and `ecgclip gc`."""

from __future__ import annotations

import json
import sys
from collections import Counter
from functools import partial
from typing import Annotated

import typer

from ecgclip_core.errors import InputError
from sweeps.cli.flags import JsonFlag, StoreFlag


def size_text(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def status(store: StoreFlag = None, as_json: JsonFlag = False) -> None:
    """Show how far each study in the store is. It may be called while one runs."""
    from orchestrator.engine.journal import journals, plan_names
    from orchestrator.engine.store import Store

    opened = Store(store)
    plans = [
        {key: value for key, value in journal.items() if key not in ("release", "carried")}
        for journal in journals(opened)
    ]
    if as_json:
        print(json.dumps(plans, indent=1))
        return
    for name in sorted(set(plan_names(opened)) - {plan["name"] for plan in plans}):
        print(f"{name}: its file is damaged. Running that study again restores it.")
    if not plan_names(opened):
        print(f"No study has run in {opened.root}.")
    for plan in plans:
        counts = Counter(
            "finished" if step["state"] in ("cached", "done") else step["state"] if step["selected"] else "not needed"
            for step in plan["steps"]
        )
        synthetic = ", synthetic data" * plan["synthetic"]
        print(f"{plan['name']}{synthetic}: {'running' if plan['active'] else 'not running'}, as of {plan['updated']}")
        print(f"  {plan['command']}\n  steps: {', '.join(f'{count} {state}' for state, count in counts.items())}")
        for step in plan["steps"]:
            if step["state"] in ("running", "stopped", "failed"):
                print(f"  {step['state']:8} {step['name']}  {step['cause'] or format(step['share'] or 0, '.0%')}")


def gc(
    store: StoreFlag = None,
    forget: Annotated[
        list[str] | None, typer.Option(metavar="PLAN", help="A plan from `status` to give up. May be repeated.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Delete without asking.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the results that no study's latest plan uses, then delete them if you agree. MLflow keeps its runs."""
    from ecgclip_core.settings import suggestion
    from orchestrator.engine.garbage import garbage
    from orchestrator.engine.journal import plan_names
    from orchestrator.engine.lease import Lease
    from orchestrator.engine.store import Store

    opened, forgotten = Store(store), frozenset(forget or ())
    if not opened.exists:
        raise InputError(f"{opened.root} is not a store.")
    names = set(plan_names(opened))
    if unknown := forgotten - names:
        raise InputError(f'There is no plan "{min(unknown)}". {suggestion(min(unknown), names)}')
    found, told = garbage(opened, forgotten), sys.stderr if as_json else sys.stdout
    if as_json:
        print(json.dumps([vars(item) for item in found], indent=1))
    else:
        for item in found:
            print(f"{size_text(item.bytes):>10}  {item.path}  {item.label}  ({item.reason})")
    print(f"{len(found)} items, {size_text(sum(item.bytes for item in found))}.", file=told)
    if found and (yes or (sys.stdin.isatty() and not as_json and typer.confirm("Delete them?"))):
        say = partial(print, file=told)
        with Lease(opened).held(say) as lease, lease.alone(say):
            # A study may have run since the list was made.
            doomed = {item.path for item in found} & {item.path for item in garbage(opened, forgotten)}
            for path in sorted(doomed):
                opened.root.delete(path)
        print(f"Deleted {len(doomed)} items.", file=told)
    elif found:
        print("Nothing was deleted. To delete them: add --yes", file=told)

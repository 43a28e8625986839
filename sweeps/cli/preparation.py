"""`ecgclip doctor` and `ecgclip download`."""

from __future__ import annotations

import json
import textwrap
from itertools import groupby

import typer

from ecgclip_core.data.published import Published
from ecgclip_core.errors import InputError
from ecgclip_core.model.hub import HubModel
from ecgclip_core.redaction import redacted
from orchestrator.engine.plan import Plan
from orchestrator.experiment.context import Context
from orchestrator.experiment.driver import examine
from orchestrator.experiment.runner import Runner
from sweeps.cli.fetch import fetch
from sweeps.cli.invocation import Invocation


def doctor(invocation: Invocation) -> None:
    say, findings = invocation.terminal.say, []
    found = examine(invocation.study, invocation.store, invocation.options, invocation.terminal)
    for about, group in groupby(found, lambda finding: finding.about):
        say(about[0].upper() + about[1:])
        for finding in group:
            findings.append(vars(finding) | {"detail": redacted(finding.detail)})
            verdict = finding.verdict.upper() if finding.verdict != "ok" else "ok"
            say(f"  {verdict:8}{finding.check}: {textwrap.indent(findings[-1]['detail'], ' ' * 10).lstrip()}")
    problems = sum(finding["verdict"] == "problem" for finding in findings)
    say(f"{problems} problem{'' if problems == 1 else 's'}." if problems else "No problem was found.")
    if invocation.as_json:
        print(json.dumps(findings, indent=1))
    if problems:
        raise typer.Exit(1)


def download(url: str, invocation: Invocation) -> None:
    """A plan shows what it lacks only as far as it gets, so it is made again after each cohort that comes."""
    store, options, say = invocation.store, invocation.options, invocation.terminal.say
    tried: set[tuple[str, int]] = set()
    while True:
        plan, failure = Plan(store), None
        context = Context(plan, options, say)
        try:
            runner = Runner(invocation.study, context)
        except InputError as error:
            failure = error
        absent = {key: found for key, found in context.cohorts.opened.items() if isinstance(found[1], Exception)}
        lacking = {
            (source.name, source.published_rate_hz(rate_hz))
            for (_, rate_hz, *_), (source, _) in absent.items()
            if isinstance(source, Published) and source.path is None and options.data
        } - tried
        if not lacking or invocation.dry_run:
            break
        for name, rate_hz in sorted(lacking):
            say(f"Fetching {name} at {rate_hz} Hz.")
            fetch(name, options.data, rate_hz, url)
        tried |= lacking
    for name, rate_hz in sorted(lacking):
        say(f"To fetch: {name} at {rate_hz} Hz.")
    if failure and not lacking:
        raise failure
    if failure:
        say(f"What else the study needs cannot be told yet: {failure}")
        return
    plan.to_run([*runner.targets, *runner.upcoming()])
    models = {model for node in plan.nodes.values() for model in node.step.loads() if isinstance(model, HubModel)}
    for model in sorted(models, key=lambda model: model.repository):
        if invocation.dry_run and model.lacking():
            say(f"To fetch: {model.repository}.")
        else:
            say(f"{model.repository} is in {model.folder()}.")
    if invocation.dry_run:
        return
    cells = (cell for table in runner.snapshot().study.tables for cell in table.cells)
    for detail in (still := dict.fromkeys(cell.detail for cell in cells if cell.reason == "data absent")):
        say(f"Still absent: {detail}")
    say("All else that the study needs is here." if still else "All that the study needs is here.")

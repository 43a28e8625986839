"""The command line of every study file."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from ecgclip_core.data.source import source_at
from ecgclip_core.errors import InputError
from orchestrator.engine.forecast import duration_text
from orchestrator.engine.lease import Lease
from orchestrator.engine.sources import read_sources
from orchestrator.engine.store import Store
from orchestrator.experiment.driver import Ending, plan_study, run_study
from orchestrator.experiment.options import Options
from orchestrator.experiment.spec import Study
from orchestrator.tracking.server import tracking_uri
from reports.authorship import load_card
from sweeps.cli import invocation
from sweeps.cli.display import Terminal, plan_rows, summary
from sweeps.cli.failure import reporting_errors
from sweeps.cli.flags import PLAIN, CardFlag, JsonFlag, StoreFlag
from sweeps.cli.publish import export_plan, publish_run
from sweeps.presets import Preset

FAILED, UNFINISHED, INTERRUPTED = 1, 3, 130
Many = list[str] | None


def _flag(help_: str, metavar: str | None = None, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help_, metavar=metavar, **more)


def main(declare: Callable[[Preset], Study]) -> None:
    """Reads the command line, calls `declare` with the chosen preset, and runs the study that it returns."""
    action = invocation.ACTION.get()
    read_sources()

    def command(
        data: Annotated[Path | None, _flag("The folder with PTB-XL and Chapman.", "DIR", envvar="ECGCLIP_DATA")] = None,
        preset: Annotated[
            str | None, _flag("demo, cpu or paper. [default: paper with data, else demo]", "NAME")
        ] = None,
        store: StoreFlag = None,
        seeds: Annotated[int, _flag("Train each model with this many seeds.", "N", min=1, max=100)] = 1,
        trials: Annotated[int | None, _flag("A search's budget.", "N", min=1, max=10_000)] = None,
        only: Annotated[Many, _flag("Compute only these tables, rows or columns, as in 'vit*'.", "PATTERN")] = None,
        assignments: Annotated[Many, _flag("Change a setting, as in train.epochs=10.", "PATH=VALUE", "--set")] = None,
        base: Annotated[Path | None, _flag("Start from this recipe, as a search saves it.", "FILE")] = None,
        cohort: Annotated[Path | None, _flag("Train on this manifest or WFDB folder.", "PATH")] = None,
        init_from: Annotated[Path | None, _flag("Fine-tune these exported weights.", "FILE")] = None,
        external: Annotated[Many, _flag("Also validate on this cohort.", "[NAME=]PATH")] = None,
        weights: Annotated[Many, _flag("Add exported weights as a main model.", "NAME=FILE")] = None,
        scores: Annotated[Many, _flag("Add another model's per-record scores, or its answers.", "NAME=FILE")] = None,
        accept_partial: Annotated[Many, _flag("Use this cohort although over 1% of it is missing.", "COHORT")] = None,
        validation_only: Annotated[bool, _flag("Leave the test fold unread.", None, "--validation-only")] = False,
        dry_run: Annotated[bool, _flag("List the steps and run none.", None, "--dry-run")] = False,
        force: Annotated[Many, _flag("Run these steps again, and all that follow from them.", "STEP")] = None,
        keep_stale: Annotated[bool, _flag("Accept results of other code of ecgclip's.", None, "--keep-stale")] = False,
        keep_edited: Annotated[Many, _flag("Accept results of other code of this class of yours.", "CLASS")] = None,
        wait: Annotated[bool, _flag("Wait for an autoscaling cluster to grow.", None, "--wait-for-resources")] = False,
        max_hours: Annotated[
            float | None, _flag("Stop after this long. The same command resumes.", "H", min=1e-4)
        ] = None,
        checkpoint_every: Annotated[
            float | None, _flag("Seconds between checkpoints. [default: as often as costs 1%]", "S", min=0)
        ] = None,
        out: Annotated[Path | None, _flag("The report's folder. [default: STORE/reports/STUDY-PRESET]", "DIR")] = None,
        export: Annotated[Path | None, _flag("Export the main models to this folder at the end.", "DIR")] = None,
        card: CardFlag = None,
        as_json: JsonFlag = False,
    ) -> None:
        terminal = Terminal(sys.stderr if as_json else sys.stdout)
        chosen, opened = invocation.chosen_preset(preset, has_data=bool(data or cohort)), Store(store)
        if data and not data.expanduser().is_dir() and not (action and action.creates_data):
            raise InputError(
                f"The data folder {data} does not exist. Fetch PTB-XL: ecgclip data fetch ptb-xl --data {data}"
            )
        tracking_uri(opened)
        if card:
            load_card(card)
        recipe = chosen.recipe.with_saved(base) if base else chosen.recipe
        recipe = recipe.changed({"cohort": source_at(cohort)}) if cohort else recipe
        study = declare(replace(chosen, recipe=recipe.starting_from(init_from) if init_from else recipe))
        source = getattr(getattr(study, "base", None), "cohort", None)
        if not data and not (source and source.private) and not cohort:
            if action and action.creates_data:
                raise InputError("There is no folder to download into. Give --data DIR or set ECGCLIP_DATA.")
            if chosen.name != "demo":
                raise InputError(
                    f"The preset {chosen.name} needs real ECGs. Name their folder with --data DIR or ECGCLIP_DATA."
                )
            terminal.say(
                "Demo on synthetic ECGs: these numbers mean nothing. For real ones, add --data DIR or set ECGCLIP_DATA."
            )
            data = invocation.demo_data(opened)
        built_in = Path(sys.argv[0]).resolve().parent == Path(__file__).resolve().parents[1]
        typed, public = invocation.commands(built_in)
        varied = data, seeds, assignments, base, cohort, init_from, external, weights, scores, validation_only
        options = Options(
            preset=chosen.name,
            data=data.expanduser().absolute() if data else None,
            seeds=seeds,
            trials=trials,
            overrides=invocation.overrides(assignments or ()),
            weights=invocation.named_files(weights or (), "--weights"),
            scores=invocation.named_files(scores or (), "--scores"),
            externals=tuple(map(invocation.external_source, external or ())),
            base=base,
            init_from=init_from,
            only=tuple(only or ()),
            force=tuple(force or ()),
            keep_stale=keep_stale,
            keep_edited=tuple(keep_edited or ()),
            exports=bool(export),
            accept_partial=tuple(accept_partial or ()),
            validation_only=validation_only,
            wait_for_resources=wait,
            max_hours=max_hours,
            checkpoint_s=checkpoint_every,
            variant=invocation.variant(varied, accept_partial or [], built_in=built_in),
            command=typed,
            public_command=public,
        )
        terminal.say(f"Study {study.name}, preset {chosen.name}, store {opened.root}")
        if action:
            action.perform(invocation.Invocation(study, opened, options, terminal, dry_run, as_json))
            return
        if dry_run:
            _list_steps(study, opened, options, terminal, as_json)
            return
        with Lease(opened).held(terminal.say) as lease:
            try:
                ending = run_study(study, lease, options, terminal)
            finally:
                terminal.close()
            if ending.record and not ending.tracking_error and not ending.interrupted:
                publish_run(lease, ending.journal, ending.record, out, card, as_json, terminal.say)
            if code := _conclude(ending, opened, terminal):
                if export:
                    terminal.say(
                        f"Nothing was exported to {export}. `ecgclip export` takes the models that are finished."
                    )
                raise typer.Exit(code)
            if export and ending.record:
                export_plan(opened, ending.journal, ending.record, export, card)

    command.__doc__ = sys.modules[declare.__module__].__doc__
    app = typer.Typer(**PLAIN)
    app.command()(command)
    reporting_errors(partial(app, prog_name=f"ecgclip {action.command}") if action else app)


def _list_steps(study: Study, store: Store, options: Options, terminal: Terminal, as_json: bool) -> None:
    plan, runner, to_run = plan_study(study, store, options, terminal)
    rows = plan_rows(plan, to_run)
    if as_json:
        print(json.dumps(rows, indent=1))
        return
    lines = []
    for row in rows:
        time = row["seconds"] and f"about {duration_text(row['seconds'])}"
        facts = filter(None, (row["why"], time, row["calls"] and f"at most {row['calls']:,} calls"))
        lines.append(f"{row['state']:10} {row['step']}  {'; '.join(facts)}".rstrip())
    print("\n".join(lines))
    for source, cohort in runner.cohorts.opened.values():
        if isinstance(cohort, Exception):
            terminal.say(f"data absent ({source.name}): {cohort}")
    terminal.say(summary(plan, to_run))
    if known := [row["seconds"] for row in rows if row["seconds"]]:
        terminal.say(
            f"Time, one step after another: about {duration_text(sum(known))} for the {len(known)} steps like earlier ones."
        )


def _conclude(ending: Ending, store: Store, terminal: Terminal) -> int:
    for failure in ending.failed:
        terminal.say(f"FAILED {failure.step}: {failure.cause}\n  log: {store.root}/{failure.log}")
    if ending.tracking_error:
        terminal.say(
            f"MLflow could not be updated ({ending.tracking_error}), so there is no card yet. The results are in the store: "
            "once MLflow is back, the same command fills it in."
        )
    if ending.stopped:
        terminal.say(f"The study stopped because {ending.stopped}. The same command resumes it.")
    if ending.interrupted:
        return INTERRUPTED
    if ending.failed or ending.tracking_error or (ending.stopped and not ending.ran_out_of_time):
        return FAILED
    return UNFINISHED if ending.stopped else 0

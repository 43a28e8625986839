"""`ecgclip slurm`: writes a study's batch script and submits it."""

from __future__ import annotations

import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from ecgclip_core.errors import InputError
from ecgclip_core.redaction import redacted
from orchestrator.engine.step import Step
from orchestrator.experiment.driver import plan_study
from sweeps.cli.display import summary
from sweeps.cli.invocation import Invocation

CPUS_FOR_A_GPU = 4
DRIVER_GIB = 4  # with Ray's own processes
# The script states them, since a site may give its jobs an empty environment.
KEPT_VARIABLES = ("ECGCLIP_DATA", "ECGCLIP_STORE", "HF_HOME", "HF_HUB_CACHE", "MLFLOW_EXPERIMENT_NAME", "PYTHONPATH")
# A default is left out if the user gives an option of its family, since sbatch refuses some pairs.
FAMILIES = {
    "--job-name": "--job-name|-J",
    "--nodes": "--nodes|-N",
    "--ntasks-per-node": "--ntasks|-n",
    "--cpus-per-task": "--cpus-per|-c",
    "--gpus-per-node": "--gpus|--gres[= ](.*,)?gpu|-G",
    "--mem": "--mem([= ]|-per)",
    "--output": "--output|-o",
    "--open-mode": "--open-mode",
    "--requeue": "--requeue",
}
REFUSED = {
    "--array|-a": "one job runs the whole study",
    "--wrap": "the script is written for you",
    "--no-requeue": "the job queues itself again at its time limit",
}


def _directives(options: Sequence[str]) -> list[str]:
    """An option and its value on each line, quoted as sbatch reads a script."""
    lines: list[str] = []
    for word in options:
        if re.search(r"[\n\r\"\\]", word):
            raise InputError(f"A batch script cannot hold {word!r}, which has a line break, a backslash or a quote.")
        name, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
        word = name + equals + (value if re.fullmatch(r"[\w%+,./:=@-]*", value) else f'"{value}"')
        if word.startswith("-"):
            lines.append(word)
        elif lines:
            lines[-1] += f" {word}"
        else:
            raise InputError(f'After "--" come options of sbatch, such as --time=12:00:00, not {word}.')
    return lines


def _resources(steps: Sequence[Step]) -> dict[str, object]:
    """One node that holds the largest step."""
    needs = [(step.needs(), step.memory_bytes()) for step in steps]
    gpus = max((math.ceil(one.workers * one.gpus) for one, _ in needs), default=0)
    cpus = max([CPUS_FOR_A_GPU * gpus, 2, *(one.workers * one.cpus for one, _ in needs)])
    gib = max([2 * cpus, *(math.ceil(one.workers * memory / 2**30) for one, memory in needs)]) + DRIVER_GIB
    found: dict[str, object] = {"--nodes": 1, "--ntasks-per-node": 1, "--cpus-per-task": cpus, "--mem": f"{gib}G"}
    return found | ({"--gpus-per-node": gpus} if gpus else {})


def _number(lines: Sequence[str], pattern: str) -> int | None:
    """The count in the last such option. A kind of GPU may stand before it, or alone for one."""
    values = [found[1] for line in lines if (found := re.fullmatch(f"(?:{pattern})[= :]?(\\S*)", line))]
    if not values:
        return None
    count = re.search(r"(?:^|[:-])(\d+)$", values[-1].partition(",")[0])
    return int(count[1]) if count else 1


def _refuse_too_small(steps: Sequence[Step], lines: Sequence[str]) -> None:
    """As far as the options tell. The job checks again, against what it really gets."""
    nodes = _number(lines, "--nodes|-N") or 1
    gpus_each = _number(lines, r"--gpus-per-node|--gres[= ](?:\S*,)?gpu")
    gpus = _number(lines, "--gpus(?=[= ])|-G") or (gpus_each and gpus_each * nodes)
    cpus_each, tasks = _number(lines, "--cpus-per-task|-c"), _number(lines, "--ntasks-per-node")
    cpus = cpus_each * tasks * nodes if cpus_each and tasks else None
    for step in steps:
        needs = step.needs()
        for there, each, what in ((gpus, needs.gpus, "GPUs"), (cpus, needs.cpus, "CPUs")):
            if there and there < needs.workers * each:
                raise InputError(
                    f'"{step.label}" needs {needs.workers * each} {what}, but the job asks for {there}. '
                    "Ask for more, or train with fewer workers, as with --set train.workers=1."
                )


def batch_script(name: str, steps: Sequence[Step], options: Sequence[str], folder: Path, command: list[str]) -> str:
    given = _directives(options)
    for pattern, reason in REFUSED.items():
        if found := next((line for line in given if re.match(pattern, line)), None):
            raise InputError(f"Leave out {found}: {reason}.")
    log = f"{str(folder).replace('%', '%%')}/{name}-%j.log"
    defaults = {"--job-name": name, **_resources(steps), "--output": log, "--open-mode": "append", "--requeue": None}
    own = [
        option if value is None else f"{option}={value}"
        for option, value in defaults.items()
        if not any(re.match(FAMILIES[option], line) for line in given)
    ]
    _refuse_too_small(steps, directives := [*_directives(own), *given])
    lines = ["#!/bin/bash", *(f"#SBATCH {line}" for line in directives), "", "unset RAY_ADDRESS"]
    lines += [f"export {one}={shlex.quote(os.environ[one])}" for one in KEPT_VARIABLES if one in os.environ]
    return "\n".join([*lines, f"cd {shlex.quote(os.getcwd())} || exit", f"exec {shlex.join(command)}", ""])


def submit(sbatch_options: Sequence[str], invocation: Invocation) -> None:
    """The study is planned and its models are downloaded first, so that a mistake does not wait in the queue."""
    store, options, say = invocation.store, invocation.options, invocation.terminal.say
    if options.force or options.wait_for_resources:
        raise InputError(
            "A SLURM job takes no --force, which would begin again after each time limit, and no --wait-for-resources, "
            "since its nodes are fixed. With --force, run the study inside `salloc` or a batch script of your own."
        )
    if not invocation.dry_run and not shutil.which("sbatch"):
        raise InputError(
            "There is no sbatch on this machine. Run this on the login node, or see the script with --dry-run."
        )
    plan, runner, to_run = plan_study(invocation.study, store, options, invocation.terminal)
    steps = [node.step for node in (*to_run, *plan.to_run(runner.upcoming()))]
    name, folder = f"{runner.name}-{options.preset}", store.local / "slurm"
    study = [sys.executable, *(word for word in sys.argv if word != "--dry-run")]
    command = [sys.executable, "-P", "-m", "orchestrator.cluster.batch_job", store.root.root, *study]
    script = batch_script(name, steps, sbatch_options, folder, command)
    for source, cohort in runner.cohorts.opened.values():
        if isinstance(cohort, Exception):
            say(f"data absent ({source.name}): {cohort}")
    say(summary(plan, to_run))
    if invocation.dry_run:
        print(redacted(script))
        return
    for step in steps:
        step.check()
    folder.mkdir(parents=True, exist_ok=True)
    # Only its owner can read it: the command may hold a password.
    descriptor, file = tempfile.mkstemp(".sbatch", f"{name}-{time.strftime('%Y%m%d')}-", folder)
    with open(descriptor, "w") as opened:
        opened.write(script)
    answer = subprocess.run(["sbatch", "--parsable", file], capture_output=True, text=True)
    if answer.returncode or not answer.stdout.strip():
        raise InputError(
            f"SLURM did not queue {file}: {' '.join(answer.stderr.split())}\n"
            'Give what your cluster needs after "--", as in: -- --partition=gpu --time=12:00:00 --cpus-per-task=8 --mem=32G'
        )
    job_id = answer.stdout.split()[-1].partition(";")[0]
    say(f"Submitted job {job_id}, which queues itself again until the card is written. To end it: scancel {job_id}")
    say(f"Script: {file}")
    if not any(re.match(FAMILIES["--output"], option) for option in sbatch_options):
        say(f"Log: {folder}/{name}-{job_id}.log")

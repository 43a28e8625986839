"""Brings orchestrator/revisions.json up to date, after showing that equal ids still give equal results.

    python -m tests.revisions
    python -m tests.revisions --raise InfoNce "The loss now leaves out pairs with equal reports."
    python -m tests.revisions --rename OldStep NewStep

It runs the miniature studies twice on this machine: with the last commit that changed the table, and with this tree.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

from orchestrator.engine.revisions import FIRST_REVISIONS, TABLE
from tests.revisions.table import current_table, differences, raised, text_of

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".pytest_cache/revisions"


def git(*arguments):
    return subprocess.check_output(["git", "-C", ROOT, *arguments])


def start_miniatures(tree, out):
    command = [sys.executable, "-m", "tests.revisions.miniatures", out]
    return subprocess.Popen(command, cwd=tree, env=os.environ | {"PYTHONPATH": str(tree), "HF_HUB_OFFLINE": "1"})


def outputs_before_and_now(scratch):
    commit = git("log", "-1", "--format=%H", "--", TABLE).decode().strip()
    libraries = subprocess.check_output([sys.executable, "-m", "pip", "freeze", "--exclude-editable"])
    before = CACHE / f"{commit}-{zlib.crc32(libraries):x}.json"
    runs = [start_miniatures(ROOT, scratch / "now.json")]
    if not before.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        (scratch / "before").mkdir()
        subprocess.run(["tar", "-x", "-C", scratch / "before"], input=git("archive", commit), check=True)
        runs.append(start_miniatures(scratch / "before", before))
    if any([run.wait() for run in runs]):  # noqa: C419
        sys.exit("The miniature studies failed.")
    return (json.loads(file.read_bytes()) for file in (before, scratch / "now.json"))


def main():
    parser = argparse.ArgumentParser("python -m tests.revisions", description=__doc__.partition("\n")[0])
    parser.add_argument("--raise", dest="raises", nargs=2, action="append", default=[], metavar=("CLASS", "WHY"))
    parser.add_argument("--rename", nargs=2, action="append", default=[], metavar=("OLD", "NEW"))
    options, saved = parser.parse_args(), {file: file.read_text() for file in (TABLE, FIRST_REVISIONS)}
    try:
        for file in saved:
            for old, new in options.rename:
                file.write_text(file.read_text().replace(f'"{old}":', f'"{new}":'))
        table = current_table(json.loads(TABLE.read_bytes()))
        for name, why in options.raises:
            table[name] = raised(name, table[name], why)
        TABLE.write_text(text_of(table))
        with tempfile.TemporaryDirectory() as scratch:
            if problems := differences(*outputs_before_and_now(Path(scratch))):
                sys.exit("\n".join([*problems, "Undo that, or raise the revision of the class that causes it."]))
    except BaseException:
        for file, text in saved.items():
            file.write_text(text)
        raise
    print(f"{TABLE.relative_to(ROOT)} is up to date. Commit it with the code.")


main()

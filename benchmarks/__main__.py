"""python -m benchmarks [CASE] --data DIR [--json]"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.cases import CASES, rows_of
from benchmarks.timing import Row
from ecgclip_core.errors import InputError


def line(row: Row) -> str:
    sides = [
        f"{row[f'{side}seconds']:.3g} s, {row[f'{side}peak_mib']:,.0f} MiB"
        for side in ("", "baseline_")
        if f"{side}seconds" in row
    ]
    return f"{row['case']:12} {row['ratio']:7.2f}x  {' against '.join(sides)}  ({row['note']})"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Times ecgclip beside the usual way.")
    parser.add_argument("case", nargs="?", choices=CASES, help="default: all but scale and gpu")
    parser.add_argument(
        "--data", type=Path, default=os.environ.get("ECGCLIP_DATA"), required="ECGCLIP_DATA" not in os.environ
    )
    parser.add_argument("--json", action="store_true")
    options, rows = parser.parse_args(), []
    for case in [options.case] if options.case else [case for case in CASES if case not in ("scale", "gpu")]:
        # A process for each case, so that none inherits another's memory, imports or threads.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            try:
                found = process.submit(rows_of, case, options.data.absolute()).result()
            except InputError as error:
                parser.exit(2, f"Error: {error}\n")
        rows += found
        if not options.json:
            print(*map(line, found), sep="\n", flush=True)
    if options.json:
        print(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()

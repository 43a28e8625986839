"""python -m benchmarks [CASE] [--data DIR] [--device cpu|cuda] [--json]"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.cases import CASES, ONLY_BY_NAME, rows_of
from ecgclip_core.errors import InputError


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Times ecgclip beside the usual way.")
    parser.add_argument("case", nargs="?", choices=CASES, help=f"default: all but {', '.join(ONLY_BY_NAME)}")
    parser.add_argument("--data", type=Path, default=os.environ.get("ECGCLIP_DATA"))
    parser.add_argument("--device", choices=("cpu", "cuda"), help="for montage, step and gpu")
    parser.add_argument("--json", action="store_true")
    options, rows = parser.parse_args(), []
    data = options.data and options.data.absolute()
    for case in [options.case] if options.case else [case for case in CASES if case not in ONLY_BY_NAME]:
        # A process for each case, so that none inherits another's memory, imports or threads.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            try:
                rows += process.submit(rows_of, case, data, options.device, not options.json).result()
            except InputError as error:
                parser.exit(2, f"Error: {error}\n")
    if options.json:
        print(json.dumps(rows, indent=1))
    parser.exit(any(row.get("failed") for row in rows))


if __name__ == "__main__":
    main()

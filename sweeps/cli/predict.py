"""`ecgclip predict`: score ECG files with a released model."""

from __future__ import annotations

import importlib.util
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ecgclip_core.errors import InputError
from sweeps.cli.flags import RateFlag, UnitsFlag
from sweeps.cli.prediction_output import Prediction, csv_lines, json_lines, notice, table_lines

if TYPE_CHECKING:
    from ecgclip_core.inference import ZeroShotModel

FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
BATCH_FILES = 32
BATCH_SAMPLES = 500_000  # per lead; with BATCH_FILES, it bounds the memory held
_OPTION_FOR_CAUSE = {"the sampling rate is not stated": "--rate", "no unit is stated": "--units"}


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A .safetensors file from `ecgclip export`.")],
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="WFDB, CSV, Excel, .npy or DICOM files, or folders of them.")
    ],
    prompt: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="A finding to score in place of the model's classes. May be repeated."),
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Draw tracing, montage and scores: to a folder, or a .png, .pdf or .svg."),
    ] = None,
    rate: RateFlag = None,
    units: UnitsFlag = None,
    code: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Run this Python file first: it defines your own components.")
    ] = None,
) -> None:
    """Score ECG files with a released model. For research only."""
    from ecgclip_core.data.files.read import find_ecgs

    _check_options(as_csv and as_json, rate, units, prompt or [])
    paths = find_ecgs(files)
    first = list(islice(paths, 2))
    if not first:
        raise InputError("no ECG was found. Folders are searched for .hea, .csv, .tsv, .xlsx, .npy and .dcm files")
    if plot and plot.suffix.lower() in FIGURE_SUFFIXES and len(first) > 1:
        raise InputError(f"{plot} can hold one ECG and there are several. Give --plot a folder")
    if code:
        _import_file(code)

    from ecgclip_core.inference import from_pretrained

    loaded = from_pretrained(model)
    prompts = {text: [text] for text in prompt} if prompt else None
    classes = list(prompts or loaded.classes)
    thresholds = {} if prompts else loaded.thresholds
    caveat = notice(loaded.synthetic, calibrated=not prompts)
    predictions = _predictions(loaded, chain(first, paths), prompts, rate, units)
    if plot:
        predictions = _plotted(predictions, loaded, plot, thresholds, caveat)

    counts: Counter[str] = Counter()
    predictions = _counted(predictions, counts)
    typer.echo(caveat, err=as_csv or as_json)
    if as_json:
        lines = json_lines(predictions)
    else:
        lines = csv_lines(predictions, classes) if as_csv else table_lines(predictions, classes, thresholds)
    for line in lines:
        typer.echo(line)
    if counts["failed"]:
        typer.echo(f"{counts['failed']:,} of {counts.total():,} files could not be scored.", err=True)
        raise typer.Exit(1)


def _check_options(two_formats: bool, rate_hz: float | None, units: str | None, prompts: Sequence[str]) -> None:
    """Before the model is loaded, and once instead of for every file."""
    from ecgclip_core.data.ecg import check_length, mv_per_unit

    if two_formats:
        raise InputError("give --csv or --json, not both")
    if rate_hz is not None:
        check_length(0, rate_hz)
    if units is not None and mv_per_unit(units) is None:
        raise InputError(f"--units must be V, mV, uV or nV, not {units!r}")
    if not all(text.strip() for text in prompts):
        raise InputError('--prompt needs some text, as in --prompt "atrial fibrillation"')


def _import_file(path: Path) -> None:
    spec = importlib.util.spec_from_file_location(f"ecgclip_user_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"{path} is not a Python file. Give --code the .py file that defines the model's components")
    sys.path.append(str(path.resolve().parent))  # it may import its neighbours
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def _predictions(
    model: ZeroShotModel,
    paths: Iterable[Path],
    prompts: Mapping[str, Sequence[str]] | None,
    rate_hz: float | None,
    units: str | None,
) -> Iterator[Prediction]:
    """In the order of `paths`."""
    read = (_read(path, rate_hz, units, model.spec.signal.window_s) for path in paths)
    for batch in _batches(read):
        ecgs = [item.ecg for item in batch if item.ecg]
        rows = iter(model.probabilities(ecgs, prompts).tolist() if ecgs else ())
        for item in batch:
            yield item.scored(dict(zip(prompts or model.classes, next(rows), strict=True))) if item.ecg else item


def _read(path: Path, rate_hz: float | None, units: str | None, window_s: float) -> Prediction:
    from ecgclip_core.data.ecg import check_duration
    from ecgclip_core.data.files.read import UnreadableError, read_ecg

    try:
        ecg = read_ecg(path, rate_hz, units)
        check_duration(ecg, window_s)
    except InputError as error:
        cause = error.cause if isinstance(error, UnreadableError) else str(error)
        hints = (f" ({option})" for start, option in _OPTION_FOR_CAUSE.items() if cause.startswith(start))
        return Prediction(path, error=cause + "".join(hints))
    return Prediction(path, ecg)


def _batches(items: Iterable[Prediction]) -> Iterator[list[Prediction]]:
    batch, samples = [], 0
    for item in items:
        batch.append(item)
        samples += item.ecg.signal_mv.shape[1] if item.ecg else 0
        if len(batch) == BATCH_FILES or samples >= BATCH_SAMPLES:
            yield batch
            batch, samples = [], 0
    yield batch


def _counted(predictions: Iterable[Prediction], counts: Counter[str]) -> Iterator[Prediction]:
    for prediction in predictions:
        counts["failed" if prediction.error else "scored"] += 1
        yield prediction


def _plotted(
    predictions: Iterable[Prediction], model: ZeroShotModel, target: Path, thresholds: Mapping[str, float], caveat: str
) -> Iterator[Prediction]:
    from sweeps.cli.prediction_plot import prediction_figure

    taken: set[str] = set()  # folded, as some file systems ignore case
    for prediction in predictions:
        if prediction.ecg:
            file, name, number = target, prediction.path.stem, 1
            if target.suffix.lower() not in FIGURE_SUFFIXES:
                while name.casefold() in taken:
                    number += 1
                    name = f"{prediction.path.stem}-{number}"
                taken.add(name.casefold())
                file = target / f"{name}.png"
            figure = prediction_figure(model, prediction.ecg, prediction, thresholds, caveat)
            try:
                file.parent.mkdir(parents=True, exist_ok=True)
                figure.savefig(file)
            except OSError as error:
                raise InputError(f"cannot write {file}: {error.strerror}. Give --plot another place") from error
        yield prediction

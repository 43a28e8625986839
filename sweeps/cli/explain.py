"""`ecgclip explain`: one page about one ECG."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ecgclip_core.errors import InputError
from sweeps.cli.flags import DeviceFlag, JsonFlag, RateFlag, UnitsFlag
from sweeps.cli.prediction_output import notice

if TYPE_CHECKING:
    from ecgclip_core.explain.chat import Chat


def explain(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="classifier.safetensors, from `ecgclip export explain`.")
    ],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A WFDB, CSV, Excel, .npy or DICOM file.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE.html", help="[default: the ECG's name, here]")] = None,
    writer: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The multimodal model. Without one, the classifier's output is put in words."
        ),
    ] = None,
    endpoint: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Send the ECG to this OpenAI-compatible server. The key is ECGCLIP_API_KEY."),
    ] = None,
    guide: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your guide, in place of the built-in one.")
    ] = None,
    rate: RateFlag = None,
    units: UnitsFlag = None,
    device: DeviceFlag = "cpu",
    as_json: JsonFlag = False,
) -> None:
    """Write a page with an ECG's sheet, Grad-CAM overlays, probabilities and report. For research only."""
    from ecgclip_core.data.ecg import windows
    from ecgclip_core.data.files.read import read_ecg
    from ecgclip_core.explain.guide import DEFAULT_GUIDE, read_text
    from ecgclip_core.model.header import weights_header

    weights_header(model, "classifier")
    if not writer and (endpoint or guide):
        raise InputError("--endpoint and --guide need --writer, the name of the model that writes the report.")
    page = out or Path(f"{file.stem}.html")
    if page.suffix.lower() not in (".html", ".htm") or not page.parent.is_dir():
        raise InputError(f"--out must be an .html file in a folder that exists, not {page}.")
    ecg, text = read_ecg(file, rate, units), read_text(guide) if guide else DEFAULT_GUIDE
    chat = _writer(writer, endpoint) if writer else None

    from ecgclip_core.explain.chat import kept_replies
    from ecgclip_core.explain.classifier import load_classifier
    from ecgclip_core.explain.gallery import worked_example
    from ecgclip_core.explain.gradcam import evidence_of
    from ecgclip_core.explain.recipe import Writing
    from ecgclip_core.explain.report import parsed_report, report_request, worded_facts
    from reports.page import render_example

    classifier = load_classifier(model).to(device)
    cut = windows(ecg, classifier.spec.signal.rate_hz, classifier.spec.signal.window_s)
    evidence, notices = evidence_of(classifier, cut[0]), [notice(classifier.synthetic, calibrated=True)]
    notices += [f"The record lasts {ecg.duration_s:.0f} s. Only its first 10 s are shown and read."] * (len(cut) > 1)
    notices += [f"Flat leads: {', '.join(ecg.flat_leads)}."] * bool(ecg.flat_leads)
    if chat:
        report = parsed_report(kept_replies(chat, [report_request(evidence, text, Writing())], None, device)[0])
        notices.append(
            f"The report is model-written, by {chat.describe()}. It may state what the tracing does not show."
        )
        notices += ["Its guide is model-written too, and not clinically reviewed."] * (not guide)
    else:
        report = worded_facts(evidence)
        notices.append(
            "The report is the classifier's output in words. No language model was used; --writer names one."
        )
    try:
        page.write_text(render_example(worked_example(file.name, evidence, {"Report": report}), notices), "utf-8")
    except OSError as error:
        raise InputError(f"{page} cannot be written: {error.strerror}. Name another file with --out.") from None
    facts = evidence.model_dump(mode="json", exclude={"sheet", "overlays"})
    found = {"page": str(page), "notices": notices, **facts, "report": report and report.model_dump()}
    typer.echo(json.dumps(found, indent=1) if as_json else f"{notices[0]}\nPage: {page}")
    if report is None:
        typer.echo("The writer's reply missed the schema or had no impression, so the page has no report.", err=True)
        raise typer.Exit(1)


def _writer(name: str, url: str | None) -> Chat:
    from ecgclip_core.explain.chats.endpoint import Endpoint
    from ecgclip_core.explain.chats.local_model import LocalModel

    chat = Endpoint(url="http://host", model=name).changed({"url": url}) if url else LocalModel(name=name).pinned()
    chat.check(images=True)
    return chat

"""Steps that ask a language model, and the one that scores what it wrote."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from ecgclip_core.explain.chat import Chat, Request, kept_replies
from ecgclip_core.explain.guide import condensed, pieces
from ecgclip_core.explain.judging import first_won, hidden_order, verdict_request
from ecgclip_core.explain.recipe import BertScore, Writing
from ecgclip_core.explain.report import Report, parsed_report, report_request, worded_facts
from ecgclip_core.model.hub import HubModel
from orchestrator.engine.identity import code_and_files_of
from orchestrator.engine.step import Data, Facts, Job, Needs, Step
from orchestrator.engine.store import Result
from orchestrator.steps.classify import GatherEvidence, evidence_in
from orchestrator.steps.sizes import loading_bytes

TEXTS = "texts.json"


@dataclass(frozen=True, eq=False, kw_only=True)
class ChatStep(Step):
    chat: Chat
    on_gpu: bool

    def ask(self, job: Job, requests: Sequence[Request]) -> list[str]:
        made_by = code_and_files_of(type(self.chat), job.identity["code"], job.identity["settings"]["chat"])
        folder = job.shared("replies")
        return kept_replies(self.chat, requests, folder, job.device, lambda share: job.report(share, {}), made_by)

    def check(self) -> None:
        self.chat.check()

    def loads(self) -> list[HubModel | Path]:
        return self.chat.loads()

    def memory_bytes(self) -> int:
        return loading_bytes(self.loads())

    def needs(self) -> Needs:
        return Needs(gpus=int(self.on_gpu and self.chat.is_local()))


def texts_of(job: Job, source: Step | Data[list[str]]) -> list[str]:
    return source.value if isinstance(source, Data) else job.results[source].files.read_json(TEXTS)


def reports_in(result: Result) -> list[Report | None]:
    return list(map(parsed_report, result.files.read_json(TEXTS)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Condense(ChatStep):
    kind = "guide"
    references: Data[list[str]]

    def run(self, job: Job) -> Facts:
        job.output.write_json(TEXTS, [condensed(self.references.value, lambda requests: self.ask(job, requests))])
        return {}

    def calls(self) -> int:
        return 2 * len(pieces(self.references.value)) - 1  # each round has at most half as many as the one before


@dataclass(frozen=True, eq=False, kw_only=True)
class Translate(ChatStep):
    kind = "translate"
    reports: Data[list[str]]

    def run(self, job: Job) -> Facts:
        requests = [
            Request(purpose="translation", sections={"Translate to English": report}, max_tokens=256)
            for report in self.reports.value
        ]
        job.output.write_json(TEXTS, self.ask(job, requests))
        return {}

    def calls(self) -> int:
        return len(set(self.reports.value))


@dataclass(frozen=True, eq=False, kw_only=True)
class Write(ChatStep):
    """One arm's reports. Neither it nor its inputs are given these ECGs' labels or reference reports."""

    kind = "write"
    evidence: GatherEvidence
    guide: Condense | Data[list[str]] | None
    writing: Writing

    def run(self, job: Job) -> Facts:
        guide = texts_of(job, self.guide)[0] if self.guide else None
        requests = [report_request(one, guide, self.writing) for one in evidence_in(job.results[self.evidence])]
        job.output.write_json(TEXTS, self.ask(job, requests))
        return {}

    def check(self) -> None:
        self.chat.check(images=True)

    def calls(self) -> int:
        return len(self.evidence.records.value)


@dataclass(frozen=True, eq=False, kw_only=True)
class WordFacts(Step):
    kind = "write"
    evidence: GatherEvidence

    def run(self, job: Job) -> Facts:
        reports = map(worded_facts, evidence_in(job.results[self.evidence]))
        job.output.write_json(TEXTS, [report.model_dump_json() for report in reports])
        return {}


@dataclass(frozen=True, eq=False, kw_only=True)
class Judge(ChatStep):
    kind = "judge"
    evidence: GatherEvidence
    guided: Write
    unguided: Write
    references: Data[list[str]]
    rounds: int
    seed: int

    def run(self, job: Job) -> Facts:
        """Writes [ecgs, rounds] arrays. `first_won` is NaN where an ECG lacks a report, or the reply is no verdict."""
        evidence = evidence_in(job.results[self.evidence])
        arms = zip(reports_in(job.results[self.guided]), reports_in(job.results[self.unguided]), strict=True)
        pairs = {at: (guided, unguided) for at, (guided, unguided) in enumerate(arms) if guided and unguided}
        guided_first, won = np.zeros((len(evidence), self.rounds), bool), np.full((len(evidence), self.rounds), np.nan)
        guided_first[list(pairs)] = hidden_order(len(pairs), self.rounds, self.seed)
        requests = [
            verdict_request(evidence[at].fact_pack(), self.references.value[at], *(pair if first else pair[::-1]))
            for at, pair in pairs.items()
            for first in guided_first[at]
        ]
        won[list(pairs)] = np.array(list(map(first_won, self.ask(job, requests))), float).reshape(-1, self.rounds)
        job.output.write("verdicts.safetensors", save({"guided_first": guided_first, "first_won": won}))
        return {}

    def calls(self) -> int:
        return len(self.references.value) * min(self.rounds, 2)  # there are two orders


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoreTexts(Step):
    kind = "bertscore"
    arms: tuple[Write | WordFacts, ...]
    references: Data[list[str]]
    english: Translate | Data[list[str]]
    settings: BertScore
    seed: int
    on_gpu: bool

    def run(self, job: Job) -> Facts:
        """Writes [arms, language, pairing, ecgs, 3]. The second pairing gives each report another ECG's reference."""
        from ecgclip_core.explain.bertscore import bert_scores

        count = len(self.references.value)
        cycle, others = np.random.default_rng([self.seed, 7]).permutation(count), np.empty(count, int)
        others[cycle] = np.roll(cycle, 1)
        arms = [[report.impression if report else "" for report in reports_in(job.results[arm])] for arm in self.arms]
        pairs = [
            (impression, references[at])
            for impressions in arms
            for references in (self.references.value, texts_of(job, self.english))
            for pairing in (range(count), others)
            for impression, at in zip(impressions, pairing, strict=True)
        ]
        scores = bert_scores(pairs, self.settings, job.device).reshape(len(arms), 2, 2, count, 3)
        job.output.write("bertscore.safetensors", save({"scores": scores}))
        return {}

    def check(self) -> None:
        self.settings.text.folder()

    def loads(self) -> list[HubModel | Path]:
        return self.settings.text.loads()

    def memory_bytes(self) -> int:
        return loading_bytes(self.loads())

    def needs(self) -> Needs:
        return Needs(gpus=int(self.on_gpu))

"""The memory and the share of a GPU that a step is given: an estimate, until a like step has been measured."""

from __future__ import annotations

from dataclasses import dataclass, replace

from orchestrator.engine.digests import digest
from orchestrator.engine.step import GroupStep, Needs, Step

MEMORY_MARGIN = 1.1
GPU_MARGIN = 2  # a rehearsal may not have met the longest texts
GPU_SHARES = (0.5, 0.25)


@dataclass(frozen=True)
class Peak:
    memory: int = 0  # bytes, in the first worker
    gpu_share: float = 1  # of a GPU's memory


class Demand:
    def __init__(self) -> None:
        self._peaks: dict[str, Peak] = {}
        self._known: dict[Step, tuple[str, Needs]] = {}

    def _declared(self, step: Step) -> tuple[str, Needs]:
        """Steps with one key are alike."""
        if step not in self._known:
            pace = step.pace()[0]
            key = digest([type(step).__name__, step.label if pace is None else pace])
            self._known[step] = key, replace(step.needs(), memory=step.memory_bytes())
        return self._known[step]

    def learn(self, step: Step, peak: Peak) -> None:
        key = self._declared(step)[0]
        known = self._peaks.get(key, peak)
        self._peaks[key] = Peak(max(known.memory, peak.memory), max(known.gpu_share, peak.gpu_share))

    def needs(self, step: Step) -> Needs:
        key, needs = self._declared(step)
        return replace(needs, memory=max(needs.memory, round(self._peaks.get(key, Peak()).memory * MEMORY_MARGIN)))

    def least_gpu(self, step: Step) -> float:
        """Only models of one worker share a GPU: NCCL refuses two workers of one job on the same one."""
        key, needs = self._declared(step)
        if not isinstance(step, GroupStep) or (needs.workers, needs.gpus) != (1, 1):
            return needs.gpus
        wanted = GPU_MARGIN * self._peaks.get(key, Peak()).gpu_share
        return min((share for share in GPU_SHARES if share >= wanted), default=1)

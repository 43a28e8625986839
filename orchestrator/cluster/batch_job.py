"""What a SLURM batch script runs: a study, which is stopped before the time limit and queued again until it ends.

python -m orchestrator.cluster.batch_job STORE COMMAND...
"""

from __future__ import annotations

import os
import re
import signal
import subprocess
import sys
import time

from orchestrator.cluster.allocation import scontrol
from orchestrator.engine.digests import digest
from orchestrator.engine.store import Store

MARGIN_S = 300  # before the limit, for checkpoints. In a short job it is a quarter of the time
IDLE_ALLOCATIONS = 3  # in a row that get no further, after which more would not either


def duration_s(text: str) -> float:
    """As scontrol prints one: [DAYS-]HH:MM:SS, or a word for no limit."""
    found = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", text)
    if not found:
        return float("inf")
    return sum(int(part or 0) * unit for part, unit in zip(found.groups(), (86_400, 3600, 60, 1), strict=True))


def _job(job_id: str) -> dict[str, str]:
    """Empty if SLURM's controller does not answer."""
    try:
        return dict(reversed(re.findall(r"(\w+)=(\S*)", scontrol("show", "job", "--oneliner", job_id))))
    except subprocess.SubprocessError:
        return {}


def _seconds_left(job: dict[str, str]) -> float | None:
    return duration_s(job["TimeLimit"]) - duration_s(job["RunTime"]) if job else None


def _is_getting_on(store: Store, job_id: str) -> bool:
    finished = [name for name in store.results.names() if store.manifest(name)]
    checkpoints = sorted(name for name in store.work.sizes() if name.rpartition("/")[2].startswith("epoch-"))
    folder, name = store.root / "slurm", f"{job_id}.json"
    reached = [*(folder.read_json(name) or ()), digest([finished, checkpoints])][-IDLE_ALLOCATIONS - 1 :]
    folder.write_json(name, reached)
    return len(reached) <= IDLE_ALLOCATIONS or len(set(reached)) > 1


class BatchJob:
    def __init__(self, store: Store, command: list[str]) -> None:
        self.store, self.id, self.signalled, self.requeued = store, os.environ["SLURM_JOB_ID"], False, False
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "signalled", True))
        restarts = int(os.environ.get("SLURM_RESTART_COUNT", 0))
        self.say(f"allocation {restarts + 1} begins on {os.environ.get('SLURM_JOB_NODELIST')}.")
        if not restarts:
            _is_getting_on(store, self.id)  # notes where the store stands
        self.driver = subprocess.Popen(command)

    def say(self, line: str) -> None:
        print(f"{time.strftime('%F %T')} SLURM job {self.id}: {line}", flush=True)

    def _await_end(self) -> bool:
        """Of the study, of the job, or of the time. True for the last. The limit is read again, as it may be raised."""
        check_at, margin_s = 0.0, None
        while self.driver.poll() is None and not self.signalled:
            if time.monotonic() >= check_at:
                left_s = _seconds_left(_job(self.id))
                if left_s is not None:
                    margin_s = min(MARGIN_S, left_s / 4) if margin_s is None else margin_s
                    if left_s <= margin_s:
                        return True
                    left_s -= margin_s
                check_at = time.monotonic() + min(30 if left_s is None else left_s, 600)
            time.sleep(0.2)
        return False

    def _requeue(self, reason: str) -> None:
        self.say(f"{reason} It is queued again, and will resume.")
        self.requeued = True
        try:
            scontrol("requeue", self.id)
        except subprocess.SubprocessError as error:
            if _job(self.id).get("JobState") not in ("PENDING", "REQUEUED"):  # else SLURM has done it already
                self.say(f"SLURM refused ({(getattr(error, 'stderr', '') or '').strip()}). Submit it again to resume.")

    def _requeue_if_taken_away(self) -> None:
        """`scancel` sends the same signal as pre-emption, and is final."""
        job = _job(self.id)
        if job.get("PreemptTime", "None") != "None":
            self._requeue("it was pre-empted.")
        elif job and (job["JobState"] == "TIMEOUT" or job.get("Reason") == "TimeLimit"):
            self._requeue_at_limit()

    def _requeue_at_limit(self) -> None:
        if _is_getting_on(self.store, self.id):
            self._requeue("its time limit has come.")
        else:
            self.say(
                f"{IDLE_ALLOCATIONS} allocations in a row got no further, so it ends here. Give it a longer --time."
            )

    def run(self) -> int:
        out_of_time = self._await_end()
        self.driver.terminate()
        if self.signalled:  # first, since SLURM will soon kill. It starts no job again before the old one has gone
            self._requeue_if_taken_away()
        while self.driver.poll() is None and not self.signalled:
            time.sleep(0.2)
        if self.driver.poll() != 0 and not self.requeued:
            self._requeue_at_limit() if out_of_time else self._requeue_if_taken_away()
        code = self.driver.wait()
        return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(BatchJob(Store(sys.argv[1]), sys.argv[2:]).run())

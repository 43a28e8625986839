"""Download a public cohort from PhysioNet, checking every file against the published checksums."""

from __future__ import annotations

import hashlib
import re
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ecgclip_core.errors import InputError

if TYPE_CHECKING:
    import requests

PHYSIONET = "https://physionet-open.s3.amazonaws.com"  # its official mirror. physionet.org/files is throttled
CHECKSUMS = "SHA256SUMS.txt"
CONNECTIONS = 8
ATTEMPTS = 4
TIMEOUT_S = 30
MAX_DOWNLOAD_MB = 100  # of one file; the largest is a list of checksums of about 10 MB
MAX_FAILURES = 20  # by then the server or the network is at fault, not the files
LAST_CHAPMAN_RECORD = 10646  # later numbers in the same database are Ningbo's

_VERSIONS = {"ptb-xl": ("ptb-xl", "1.0.3"), "chapman": ("ecg-arrhythmia", "1.0.0")}
_CHECKSUM_LINE = re.compile(r"([0-9a-f]{64}) [ *]?(?:\./)?(.+)")
_SAFE_NAME = re.compile(r"\w[\w .-]*(/\w[\w .-]*)*")

FileState = Literal["present", "downloaded", "replaced"]


@dataclass(frozen=True)
class Fetched:
    folder: Path
    rate_hz: int
    downloaded: int
    present: int  # already there, with the right checksum
    replaced: int  # among the downloaded: there with other contents, which are kept as NAME.replaced


class _DownloadError(Exception):
    pass


def fetch_cohort(
    name: str,
    data: Path,
    rate_hz: int | None = None,
    url: str = PHYSIONET,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    pause_s: float = 1.0,
) -> Fetched:
    """Complete the cohort's folder under `data`. `pause_s` is the wait before a first retry, and then doubles."""
    if name not in _VERSIONS:
        raise InputError(f"{name!r} cannot be fetched. Choose {' or '.join(_VERSIONS)}")
    from ecgclip_core.data.sources.chapman import Chapman
    from ecgclip_core.data.sources.ptb_xl import PtbXl

    rates_hz = {source.name: source.rates_hz for source in (PtbXl(), Chapman())}[name]
    if rate_hz is None:
        rate_hz = rates_hz[0]
    if rate_hz not in rates_hz:
        raise InputError(f"{name} is published at {' and '.join(map(str, rates_hz))} Hz, not {rate_hz} Hz")
    if not url.lower().startswith(("http://", "https://")):
        raise InputError(f"the address must start with https:// or http://, as in {PHYSIONET}")
    database, version = _VERSIONS[name]
    server = _Server(f"{url.rstrip('/')}/{database}/{version}", pause_s)
    folder = data / database
    try:
        listing = server.get(CHECKSUMS)
        wanted = {file: digest for file, digest in _checksums(listing).items() if _is_wanted(file, name, rate_hz)}
        if not any(file.endswith(".hea") for file in wanted):
            raise InputError(f"the server's {CHECKSUMS} lists no {name} records at {rate_hz} Hz. Check the address")
        _write(folder / CHECKSUMS, listing)
        outcomes = _fetch_all(server, folder, wanted, on_progress)
    except _DownloadError as error:
        raise InputError(f"cannot fetch {database}/{version}/{error}. Check the connection and the address") from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}. Put that right and fetch again") from error
    finally:
        server.close()
    return Fetched(folder, rate_hz, len(wanted) - outcomes["present"], outcomes["present"], outcomes["replaced"])


def _checksums(listing: bytes) -> dict[str, str]:
    lines = [_CHECKSUM_LINE.fullmatch(line) for line in listing.decode(errors="replace").splitlines() if line]
    if not all(lines):
        raise InputError(f"the server's {CHECKSUMS} is not a list of checksums. Check the address")
    return {line[2]: line[1] for line in lines if line}


def _is_wanted(file: str, name: str, rate_hz: int) -> bool:
    if file == CHECKSUMS or not _SAFE_NAME.fullmatch(file):  # so that nothing is written outside the folder
        return False
    if "/" not in file:
        return True
    if name == "ptb-xl":
        return file.startswith(f"records{rate_hz}/")
    record = re.search(r"/JS(\d+)\.(hea|mat)$", file)
    return record is not None and int(record[1]) <= LAST_CHAPMAN_RECORD


def _fetch_all(
    server: _Server, folder: Path, wanted: dict[str, str], on_progress: Callable[[int, int], None]
) -> Counter[FileState]:
    outcomes: Counter[FileState] = Counter()
    failures: list[str] = []
    pool = ThreadPoolExecutor(CONNECTIONS)
    try:
        jobs = [pool.submit(_fetch_one, server, folder, file, digest) for file, digest in wanted.items()]
        for job in jobs:
            try:
                outcomes[job.result()] += 1
            except _DownloadError as error:
                failures.append(str(error))
                if len(failures) == MAX_FAILURES:
                    break
            on_progress(outcomes.total(), len(jobs))
    finally:  # Ctrl-C too: drop the queue and wait only for the requests in flight
        server.stopped.set()
        pool.shutdown(cancel_futures=True)
    if failures:
        raise InputError(
            f"{folder} is incomplete: {outcomes.total():,} of {len(wanted):,} files are checked. These failed:\n  "
            + "\n  ".join(failures)
            + "\nFetch again to resume."
        )
    return outcomes


def _fetch_one(server: _Server, folder: Path, file: str, digest: str) -> FileState:
    path = folder / file
    existed = path.exists()
    if existed and hashlib.sha256(path.read_bytes()).hexdigest() == digest:
        return "present"
    content = server.get(file, digest)
    if existed:  # it may be the user's edit, not damage
        kept = path.with_name(f"{path.name}.replaced")
        while kept.exists():
            kept = kept.with_name(f"{kept.name}.replaced")
        path.rename(kept)
    _write(path, content)
    return "replaced" if existed else "downloaded"


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.part")
    partial.write_bytes(content)
    partial.replace(path)


class _Server:
    """One kept-alive connection for each thread."""

    def __init__(self, url: str, pause_s: float) -> None:
        self.url = url
        self.pause_s = pause_s
        self.stopped = threading.Event()
        self._sessions: dict[int, requests.Session] = {}

    def get(self, file: str, digest: str | None = None) -> bytes:
        import requests

        for attempt in range(ATTEMPTS):
            if attempt and self.stopped.wait(self.pause_s * 2 ** (attempt - 1)):
                break
            try:
                content = self._download(file)
            except requests.HTTPError as error:
                status = error.response.status_code if error.response is not None else 500
                cause = f"the server answered {status}"
                if status < 500 and status not in (408, 429):
                    break
            except requests.RequestException as error:  # its text would repeat a password in the address
                cause = f"the connection failed ({type(error).__name__})"
            else:
                if digest in (None, hashlib.sha256(content).hexdigest()):
                    return content
                cause = "it does not match its published checksum"
        raise _DownloadError(f"{file}: {cause}")

    def close(self) -> None:
        for session in self._sessions.values():
            session.close()

    def _download(self, file: str) -> bytes:
        import requests

        thread = threading.get_ident()
        if thread not in self._sessions:
            self._sessions[thread] = requests.Session()
        content = bytearray()
        with self._sessions[thread].get(f"{self.url}/{file}", stream=True, timeout=TIMEOUT_S) as response:
            response.raise_for_status()
            for chunk in response.iter_content(1 << 16):
                content += chunk
                if len(content) > MAX_DOWNLOAD_MB * 1_000_000:
                    raise _DownloadError(f"{file}: it is past the limit of {MAX_DOWNLOAD_MB} MB")
        return bytes(content)

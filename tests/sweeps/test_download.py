import hashlib
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.processes import BIN

pytestmark = pytest.mark.slow


@pytest.fixture
def mirror(generated, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for database, version in (("ptb-xl", "1.0.3"), ("ecg-arrhythmia", "1.0.0")):
        top = shutil.copytree(generated / database, tmp_path / "site" / database / version)
        files = [file for file in top.rglob("*") if file.is_file()]
        sums = (f"{hashlib.sha256(file.read_bytes()).hexdigest()} {file.relative_to(top)}\n" for file in files)
        (top / "SHA256SUMS.txt").write_text("".join(sums))

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_one_command_fetches_every_cohort_at_every_rate_that_the_study_reads(mirror, tmp_path):
    def output(command, *more, study="ablations", code=0):
        options = ["--data", tmp_path / "ecg", "--preset", "demo", "--store", tmp_path / "store"]
        done = subprocess.run([BIN / "ecgclip", command, study, *options, *more], capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    assert "To fetch: ptb-xl at 100 Hz" in output("download", "--dry-run") and not (tmp_path / "ecg").exists()
    assert "Fetching ptb-xl at 100 Hz" in output("download", "--url", mirror, study="language")
    assert output("download", "--url", mirror).count("Fetching ") == 2
    assert "absent" not in output("run", "--dry-run")
    again = output("download")
    assert "Fetching" not in again and "All that the study needs is here" in again
    assert '"nobody/nothing" cannot be downloaded' in output("download", "--set", "text.name=nobody/nothing", code=2)

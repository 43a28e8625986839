"""Against a local server with PhysioNet's layout."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import typer
from typer.testing import CliRunner

from ecgclip_core.data.fetch import fetch_cohort
from ecgclip_core.errors import InputError
from sweeps.cli.fetch import fetch

PTB_XL = "/files/ptb-xl/1.0.3/"
LOW = [f"records100/00000/0000{n}_lr.{suffix}" for n in (1, 2) for suffix in ("dat", "hea")]
HIGH = ["records500/00000/00001_hr.dat", "records500/00000/00001_hr.hea"]
CHAPMAN = ["ConditionNames_SNOMED-CT.csv", "WFDBRecords/11/110/JS10646.hea", "WFDBRecords/11/110/JS10646.mat"]
LISTED = {
    PTB_XL: ["ptbxl_database.csv", *LOW, *HIGH, "records100/../../outside.hea"],
    "/files/ecg-arrhythmia/1.0.0/": [*CHAPMAN, "WFDBRecords/11/110/JS10647.hea"],
}


@pytest.fixture
def site(monkeypatch):
    """Each file holds its own name. `faults[path]` lists what its next requests get instead."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    site = SimpleNamespace(files={}, faults={}, requests=[])
    for base, names in LISTED.items():
        site.files |= {base + name: name.encode() for name in names}
        lines = (f"{hashlib.sha256(name.encode()).hexdigest()} {name}\n" for name in names)
        site.files[base + "SHA256SUMS.txt"] = "".join(lines).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests.append(self.path)
            fault = site.faults[self.path].pop(0) if site.faults.get(self.path) else None
            if self.path not in site.files or isinstance(fault, int):
                return self.send_error(fault or 404)
            body = b"other bytes" if fault == "corrupt" else site.files[self.path]
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:3] if fault == "cut" else body)

        def log_message(self, *args):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        site.url = f"http://127.0.0.1:{server.server_port}/files"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        server.shutdown()


def held(folder):
    files = {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}
    del files["SHA256SUMS.txt"]
    return files


@pytest.mark.parametrize(
    ("arguments", "folder", "names"),
    [
        (["ptb-xl"], "ptb-xl", ["ptbxl_database.csv", *LOW]),
        (["ptb-xl", "--rate", "500"], "ptb-xl", ["ptbxl_database.csv", *HIGH]),
        (["chapman"], "ecg-arrhythmia", CHAPMAN),
    ],
)
def test_the_command_fetches_only_what_was_asked_for(site, tmp_path, arguments, folder, names):
    app = typer.Typer()
    app.command()(fetch)
    result = CliRunner().invoke(app, [*arguments, "--url", site.url], env={"ECGCLIP_DATA": str(tmp_path)})
    assert f"{len(names)} files downloaded" in result.stdout
    assert held(tmp_path / folder) == {name: name for name in names}
    assert [path.name for path in tmp_path.iterdir()] == [folder]
    assert len(site.requests) == len(names) + 1


def test_passing_faults_are_retried(site, tmp_path):
    site.faults[PTB_XL + LOW[0]] = [503, "cut", "corrupt"]
    fetch_cohort("ptb-xl", tmp_path, url=site.url, pause_s=0)
    assert held(tmp_path / "ptb-xl")[LOW[0]] == LOW[0]


@pytest.mark.parametrize(("fault", "cause"), [("corrupt", "published checksum"), (404, "404"), ("cut", "connection")])
def test_a_bad_file_is_named_and_not_kept_and_the_next_run_fetches_only_it(site, tmp_path, fault, cause):
    site.faults[PTB_XL + LOW[0]] = [fault] * 4
    with pytest.raises(InputError, match=f"{LOW[0]}: .*{cause}"):
        fetch_cohort("ptb-xl", tmp_path, url=site.url, pause_s=0)
    assert set(held(tmp_path / "ptb-xl")) == {"ptbxl_database.csv", *LOW[1:]}

    site.faults.clear()
    site.requests.clear()
    fetched = fetch_cohort("ptb-xl", tmp_path, url=site.url)
    assert site.requests == [PTB_XL + "SHA256SUMS.txt", PTB_XL + LOW[0]]
    assert (fetched.downloaded, fetched.present) == (1, 4)


def test_an_edited_file_is_replaced_but_not_lost(site, tmp_path):
    (tmp_path / "ptb-xl").mkdir()
    (tmp_path / "ptb-xl/ptbxl_database.csv").write_text("my edit")
    assert fetch_cohort("ptb-xl", tmp_path, url=site.url).replaced == 1
    files = held(tmp_path / "ptb-xl")
    assert (files["ptbxl_database.csv"], files["ptbxl_database.csv.replaced"]) == ("ptbxl_database.csv", "my edit")


def test_a_wrong_request_or_server_writes_nothing(site, tmp_path):
    site.files[PTB_XL + "SHA256SUMS.txt"] = b"<html>Sign in</html>"
    for name, rate_hz, url, cause in [
        ("mimic", None, site.url, "ptb-xl or chapman"),
        ("chapman", 100, site.url, "published at 500 Hz"),
        ("chapman", None, site.url + "/wrong", "404"),
        ("ptb-xl", None, site.url, "not a list of checksums"),
    ]:
        with pytest.raises(InputError, match=cause):
            fetch_cohort(name, tmp_path, rate_hz, url)
    assert not list(tmp_path.iterdir())

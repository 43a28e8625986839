import sys

import pytest

from tests.processes import ROOT, Process


@pytest.fixture
def start(tmp_path):
    started = []

    def begin(command, **options):
        started.append(Process(command, tmp_path, **options))
        return started[-1]

    yield begin
    for process in reversed(started):
        process.end()


@pytest.fixture(scope="session")
def demo_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    driver = Process(
        [sys.executable, ROOT / "sweeps/ablations.py", "--store", "store"],
        folder,
        env={"HF_HOME": str(folder / "no-models")},
    )
    output = driver.wait()
    assert "synthetic" in output.partition("\n")[0] and "--data" in output.partition("\n")[0]
    assert "INFO" not in output and "Warning" not in output
    assert driver.strays() == []
    return folder / "store"

import pytest

from tests.processes import Process


@pytest.fixture
def start(tmp_path):
    started = []

    def begin(command, **options):
        started.append(Process(command, tmp_path, **options))
        return started[-1]

    yield begin
    for process in reversed(started):
        process.end()

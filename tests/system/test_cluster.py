import json
import signal
import sys

import pytest

from tests.processes import BIN, ROOT, RayNodes, cells, documented_study, statuses

pytestmark = pytest.mark.slow
ABLATIONS = [sys.executable, ROOT / "sweeps/ablations.py", "--store", "store"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--data", "nowhere"], "The data folder nowhere does not exist"),
        (["--data", ".", "--preset", "demo"], "PTB-XL"),
        (["--preset", "cpu"], "needs real ECGs"),
        (["--set", "train.epoch=3"], 'Did you mean "epochs"'),
        (["--only", "subgroup"], "matches no table, row or column"),
        (["--set", "text.name=nobody/nothing"], "cannot be downloaded"),
        (["--set", "encoder.name=resnet11t"], "cannot be built"),
        (["--set", "train.device=gpu", "--set", "train.workers=24"], "--preset cpu"),
    ],
)
def test_bad_input_gets_one_message_before_anything_runs(start, tmp_path, generated, options, message):
    data = [] if "--data" in options or "--preset" in options else ["--data", generated, "--preset", "demo"]
    errors = [
        line
        for line in start([*ABLATIONS, *data, *options]).wait(2).splitlines()
        if not line.startswith(("Study", "Plan"))
    ]
    assert len(errors) == 1 and message in errors[0]
    assert not (tmp_path / "store/results").exists()


def test_three_two_gpu_jobs_share_two_gpus_that_arrive_late_and_one_failure_spares_the_rest(start, tmp_path, generated):
    file = documented_study(tmp_path)
    (tmp_path / "lags.py").write_text("def widened(lag):\n    return lag + 1\n")
    text = file.read_text().replace('{"Main": {}, ', '{"Main": {}, "Diverges": {"train.learning_rate": 1e30}, ')
    text = text.replace('{"Slopes"', '{"Größe"')
    file.write_text("from lags import widened\n" + text.replace("self.lag", "widened(self.lag)"), "utf-8")
    nodes = RayNodes(start, tmp_path, {"ECGCLIP_PRETEND_GPUS": "1"})
    nodes.head("--num-cpus", 2, "--num-gpus", 0)
    options = [
        "--set",
        "train.device=gpu",
        "--set",
        "train.precision=fp32",
        "--only",
        "batch size",
        "--wait-for-resources",
    ]
    driver = start(
        [BIN / "ecgclip", "run", file, "--data", generated, "--preset", "demo", "--store", "store", *options],
        env=nodes.client_env,
    )
    driver.until(lambda: "start    train" in driver.output)
    nodes.node("--num-cpus", 2, "--num-gpus", 2)
    output = driver.wait(1)
    assert output.count("start    train") == 3
    assert "FAILED train Diverges / Größe" in output and "Lower train.learning_rate" in output
    found = {c["row"]: c["reason"] for c in cells(tmp_path / "store/reports/slopes-demo") if c["table"] == "batch-size"}
    assert found == {"Main": "", "Diverges": "failed", "Batch of 48": ""}
    assert dict(statuses(tmp_path / "store/mlflow/mlflow.db"))["Diverges / Größe"] == "FAILED"
    assert "DivergedError" in next((tmp_path / "store/logs").glob("train-*.log")).read_text()


SEARCH = """
from sweeps.api import *

def search(preset):
    base = preset.recipe.changed({"input": Waveform(), "encoder": preset.resnet1d, "train.epochs": 16})
    space = {"train.learning_rate": Range(1e-6, 1e-2, log=True), "embedding_size": Choice(16, 32)}
    return Search("rates", base, space, trials=6, reduction=2)

main(search)
"""


def test_a_search_prunes_resumes_and_saves_a_finished_winner(start, tmp_path, generated):
    (tmp_path / "rates.py").write_text(SEARCH)
    options = ["--data", generated, "--preset", "demo", "--store", "store"]
    command = [sys.executable, "rates.py", *options, "--json"]
    driver = start(command)
    driver.until(lambda: "start    train Trial 3" in driver.output)
    driver.popen.send_signal(signal.SIGTERM)
    driver.wait(130)
    assert driver.strays() == []
    resumed = start(command).wait()
    assert "train Trial 1" not in resumed and "inputs" not in resumed.partition("{")[0]

    search = json.JSONDecoder().raw_decode(resumed[resumed.index("{") :])[0]["search"]
    finished = [trial for trial in search["trials"] if trial["status"] == "finished"]
    pruned = [trial for trial in search["trials"] if trial["status"] == "pruned"]
    assert len(finished) + len(pruned) == 6 and pruned
    assert {trial["epochs"] for trial in finished} == {16} and max(trial["epochs"] for trial in pruned) < 16
    best = max(finished, key=lambda trial: trial["score"])
    assert search["winner"] == best["number"]
    assert sum(search["importance"].values()) == pytest.approx(1)
    runs = statuses(tmp_path / "store/mlflow/mlflow.db")
    assert len(runs) == 7 and "RUNNING" not in dict(runs).values()
    assert not [
        file
        for file in tmp_path.glob("store/results/*/manifest.json")
        if "test" in json.loads(file.read_text())["label"]
    ]

    (tmp_path / "winner.py").write_text("from sweeps.api import *\nmain(lambda preset: Study('winner', preset.recipe))")
    plan = start([sys.executable, "winner.py", *options, "--base", "store/recipes/rates-demo.json", "--dry-run"]).wait()
    assert "cached     train Model" in plan

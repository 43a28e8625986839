"""What ecgclip assumes of Ray beyond its documentation."""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import pytest
import ray

from orchestrator.cluster import unpromised
from tests.processes import ROOT

pytestmark = pytest.mark.slow
RAY = Path(ray.__file__).parent
ON_A_CLUSTER = """
import json, sys, time
from pathlib import Path
from orchestrator.cluster import session, unpromised
node = session.connect(session.snapshot(Path(sys.argv[1])), Path(sys.argv[1])).node_id
import ray

def free_once(count):
    end = time.monotonic() + 60
    while (free := total - unpromised.free_resources(node).get("CPU", 0)) != count and time.monotonic() < end:
        time.sleep(0.1)
    return free

total, marks = ray.cluster_resources()["CPU"], (1 << 20, (1 << 20) - 1)
groups = [ray.util.placement_group([{"CPU": 0.5, "memory": mark}]) for mark in marks]
assert all(group.wait(60) for group in groups)
held = [free_once(1)]
unpromised.release_placement_group(marks[0])
held.append(free_once(0.5))
states = [ray.util.placement_group_table(group)["state"] for group in groups]
print(json.dumps([held, states, ray.nodes()[0]["NodeManagerAddress"]]))
"""


@pytest.fixture(scope="module")
def sources():
    return "".join(file.read_text("utf-8") for file in RAY.rglob("*.py") if "rllib" not in file.parts)


def test_ray_still_reads_the_variables_and_arguments(sources):
    for name in (*unpromised.EVERYWHERE, *unpromised.LOOPBACK, unpromised.TRACKS_TRAIN_RUNS):
        assert f'"{name}"' in sources
    raylet = (RAY / "core/src/ray/raylet/raylet").read_bytes()
    assert all(name.encode() in raylet for name in unpromised.PRIVATE)
    assert all(f'"{name}"' in inspect.getsource(ray.init) for name in (unpromised.MEMORY, unpromised.NODE_ADDRESS))


def test_a_submitted_jobs_variables_are_where_they_are_looked_for(monkeypatch):
    from ray._private.runtime_env.constants import RAY_JOB_CONFIG_JSON_ENV_VAR

    monkeypatch.setenv(RAY_JOB_CONFIG_JSON_ENV_VAR, json.dumps({"runtime_env": {"env_vars": {"A": "1"}}}))
    assert unpromised.is_set_by_the_job("A") and not unpromised.is_set_by_the_job("B")


def test_with_the_bootstrap_file_ray_asks_no_metadata_address(tmp_path, monkeypatch):
    from ray._common.usage import usage_lib

    asked = []
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: asked.append(1) or "unknown")
    usage_lib.get_cluster_config_to_report(str(tmp_path / "ray_bootstrap_config.yaml"))
    unpromised.keep_from_cloud_metadata(tmp_path)
    usage_lib.get_cluster_config_to_report(str(tmp_path / "ray_bootstrap_config.yaml"))
    assert asked == [1]


def test_free_resources_and_one_placement_group_are_found_on_a_cluster_bound_to_loopback(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", ON_A_CLUSTER, tmp_path], cwd=ROOT, text=True)
    assert json.loads(output.splitlines()[-1]) == [[1, 0.5], ["REMOVED", "CREATED"], "127.0.0.1"]

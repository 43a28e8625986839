"""All that relies on behaviour which Ray does not promise. Check tests/system/test_unpromised.py with each new Ray."""

from __future__ import annotations

import os
from pathlib import Path

EVERYWHERE = {
    "RAY_ENABLE_AUTO_CONNECT": "0",  # or a late call would start a second, unguarded cluster
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",  # a job ends one poll after its last step
}
PRIVATE = {"RAY_worker_niceness": "0", "RAY_enable_metrics_collection": "false"}
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # binds loopback only
TRACKS_TRAIN_RUNS = "RAY_TRAIN_ENABLE_STATE_TRACKING"  # without this, the dashboard hears of none
MEMORY, NODE_ADDRESS = "_memory", "_node_ip_address"  # arguments of ray.init


def keep_from_cloud_metadata(home: Path) -> None:
    """Ray asks cloud metadata addresses at start unless this file is in its home folder."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")


def is_set_by_the_job(variable: str) -> bool:
    return f'"{variable}"' in os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "")


def free_resources(node_id: str) -> dict[str, float]:
    from ray._private.state import available_resources_per_node

    return available_resources_per_node().get(node_id, {})


def release_placement_group(memory_bytes: int) -> None:
    """Of this job, whose bundles ask for just so much memory. Ray Train does not say which group is whose."""
    import ray
    from ray.util.placement_group import PlacementGroup

    job = ray.get_runtime_context().get_job_id()
    for name, group in ray.util.placement_group_table().items():
        marks = {bundle.get("memory") for bundle in group["bundles"].values()}
        if name.endswith(job) and marks == {memory_bytes} and group["state"] != "REMOVED":
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(name)))

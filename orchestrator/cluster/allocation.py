"""A private Ray cluster inside a SLURM job: it uses what the job was given, on all of its nodes, and no more.

Run as a program, by `srun`, it joins this node to the cluster.
"""

from __future__ import annotations

import os
import re
import signal
import socket
import subprocess
import sys
import time

import psutil

from ecgclip_core.errors import InputError
from orchestrator.cluster import unpromised

JOIN_TIMEOUT_S = 300
OBJECT_STORE_BYTES = 256 << 20  # results go through the store, so Ray's own holds only job descriptions
RAY_BYTES = 1 << 30  # of a node's memory, for Ray's own processes and the driver


def in_job() -> bool:
    """SLURM_JOB_ID alone is also set in `salloc`'s shell on the login node."""
    return "SLURMD_NODENAME" in os.environ and "SLURM_CPUS_ON_NODE" in os.environ


def limits() -> dict[str, int]:
    """Of this node, as `ray.init` names them. Ray by itself would take the whole machine."""
    variables, cpus = os.environ, int(os.environ["SLURM_CPUS_ON_NODE"])
    visible = [gpu for gpu in variables.get("CUDA_VISIBLE_DEVICES", "").split(",") if gpu not in ("", "NoDevFiles")]
    megabytes = int(variables.get("SLURM_MEM_PER_NODE", 0)) or int(variables.get("SLURM_MEM_PER_CPU", 0)) * cpus
    found = {"num_cpus": cpus, "num_gpus": len(visible) or int(variables.get("SLURM_GPUS_ON_NODE", 0))}
    return found | ({unpromised.MEMORY: max((megabytes << 20) - RAY_BYTES, megabytes << 19)} if megabytes else {})


def scontrol(*arguments: str) -> str:
    return subprocess.run(["scontrol", *arguments], capture_output=True, text=True, check=True, timeout=60).stdout


def other_nodes() -> list[str]:
    if int(os.environ.get("SLURM_JOB_NUM_NODES", 1)) == 1:
        return []
    names = scontrol("show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
    return [name for name in names if name != os.environ["SLURMD_NODENAME"]]


def _address_towards(host: str) -> str:
    """This node's address on the route there. Its own name often stands for 127.0.1.1. Nothing is sent."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((host, 9))
        return probe.getsockname()[0]


def head_address(node: str) -> str:
    found = re.search(r"NodeAddr=(\S+)", scontrol("show", "node", node))
    return _address_towards(found[1] if found else node)


def interface_variables(address: str) -> dict[str, str]:
    """Gloo would use the address of the node's name. NCCL chooses well by itself, and prefers InfiniBand."""
    names = [name for name, own in psutil.net_if_addrs().items() if any(one.address == address for one in own)]
    return {"GLOO_SOCKET_IFNAME": names[0]} if names and "GLOO_SOCKET_IFNAME" not in os.environ else {}


def join(nodes: list[str], head: str) -> None:
    """Starts Ray on the job's other nodes, and waits for them."""
    import ray

    # One step on all nodes, this one too: SLURM refuses a step on fewer if the job asked for its GPUs as a total.
    count = len(nodes) + 1
    options = [f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1", "--overlap", "--whole", "--export=ALL"]
    program = [sys.executable, "-m", __name__, head, os.environ["SLURMD_NODENAME"]]
    step = subprocess.Popen(["srun", *options, "--kill-on-bad-exit=0", *program], stdin=subprocess.DEVNULL)
    deadline = time.monotonic() + JOIN_TIMEOUT_S
    while missing := set(nodes) - {node["NodeName"] for node in ray.nodes() if node["Alive"]}:
        if step.poll() is not None or time.monotonic() > deadline:
            raise InputError(
                f"The node {min(missing)} did not join the Ray cluster at {head}. It must have this Python "
                "environment at the same path, and reach that address on any port. The store's logs/ray.log has its words."
            )
        time.sleep(0.5)


def _run_node(head: str, head_name: str) -> None:
    if os.environ["SLURMD_NODENAME"] == head_name:
        signal.pause()  # some clusters end a step soon after its first task
    address, name = _address_towards(head.rpartition(":")[0]), os.environ["SLURMD_NODENAME"]
    options = {key.strip("_").replace("_", "-"): value for key, value in limits().items()}
    options |= {"object-store-memory": OBJECT_STORE_BYTES, "min-worker-port": 0, "max-worker-port": 0}
    options |= {"dashboard-agent-listen-port": 0}  # any free port, since other jobs may share the node
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", f"--address={head}"]
    command += [f"--node-ip-address={address}", f"--node-name={name}", *(f"--{k}={v}" for k, v in options.items())]
    os.execve(sys.executable, command, os.environ | interface_variables(address))


if __name__ == "__main__":
    _run_node(*sys.argv[1:])

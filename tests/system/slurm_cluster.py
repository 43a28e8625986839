"""Debian's SLURM on two hosts, which are network namespaces joined by a cable and to nothing else."""

import os
import re
import shutil
import subprocess

import psutil

from tests.processes import BIN

PROGRAMS = ("slurmctld", "slurmd", "munged", "unshare", "nsenter", "ip")
CONFIGURATION = """
ClusterName=test
SlurmctldHost=first(10.77.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/controller.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
GresTypes=gpu
NodeName=first NodeAddr=10.77.0.1 CPUs=8 RealMemory=20000 Gres=gpu:2
NodeName=second NodeAddr=10.77.0.2 CPUs=8 RealMemory=20000 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=9 PreemptMode=OFF
"""
# As on Debian, each host's own name stands for 127.0.1.1.
START = """
set -e
hostname first; ip link set lo up
printf '127.0.0.1 localhost\\n127.0.1.1 first second\\n' > hosts; mount --bind hosts /etc/hosts
mknod gpu0 c 1 3; mknod gpu1 c 1 5
head -c 128 /dev/urandom > munge.key; chmod 600 munge.key
munged --foreground --force --key-file=$PWD/munge.key --socket=$PWD/munge.socket --seed-file=$PWD/munge.seed \
  --pid-file=$PWD/munge.pid &
unshare --net --uts bash -c 'hostname second; touch apart; exec sleep infinity' & second=$!
until [ -e apart ] && [ -e munge.socket ]; do sleep 0.1; done
ip link add cable type veth peer name cable netns $second
ip address add 10.77.0.1/24 dev cable; ip link set cable up
nsenter -t $second -n -u bash -c 'ip link set lo up; ip address add 10.77.0.2/24 dev cable; ip link set cable up'
slurmctld -D -c & slurmd -D -N first & nsenter -t $second -n -u slurmd -D -N second &
until [ "$(sinfo -h -p all -t idle -o %D)" = 2 ]; do sleep 0.2; done
echo the cluster is up; wait
"""


def can_run():
    return os.geteuid() == 0 and all(map(shutil.which, PROGRAMS)) and not subprocess.call(["unshare", "--net", "true"])


class Slurm:
    def __init__(self, start, folder):
        self.folder, own = folder, folder / "slurm"
        own.mkdir()
        (own / "slurm.conf").write_text(CONFIGURATION.format(folder=own))
        (own / "gres.conf").write_text(f"Name=gpu File={own}/gpu[0-1]\n")
        self.env = {"SLURM_CONF": str(own / "slurm.conf"), "PATH": f"{BIN}:{os.environ['PATH']}"}
        spaces = ["--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        self.process = start(["unshare", *spaces, "bash", "-c", START], env=self.env, cwd=own)
        self.process.until(lambda: "the cluster is up" in self.process.output)
        self.inside = psutil.Process(self.process.popen.pid).children()[0].pid

    def run(self, *command, code=0, env=None):
        """On the first host, which is also the login node."""
        entry = ["nsenter", "-t", self.inside, "-n", "-u", "-p", "-m", f"--wd={self.folder}"]
        environment = os.environ | self.env | (env or {})
        done = subprocess.run(list(map(str, [*entry, *command])), capture_output=True, text=True, env=environment)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    def job(self, number):
        return dict(re.findall(r"(\w+)=(\S*)", self.run("scontrol", "show", "job", number)))

"""A real one-node SLURM with two fake GPUs, in a network namespace that has only loopback."""

import os
import shutil
import signal
import socket
import stat
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.workflow_runner import wait_until

CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={directory}/munge.sock
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MinJobAge=3600
KillWait=10
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=200000 Gres=gpu:fake:2
PartitionName=cpus Nodes=ALL Default=YES
PartitionName=gpus Nodes=ALL
PartitionName=spot Nodes=ALL PreemptMode=CANCEL
"""


class SlurmCluster:
    def __init__(self, directory):
        self.directory, self.namespace = directory, f"primafacie-{os.getpid()}"
        self.command_prefix = ["ip", "netns", "exec", self.namespace]
        self.env = {
            "SLURM_CONF": str(directory / "slurm.conf"),
            "PATH": f"{directory}/bin:{os.environ['PATH']}",
        }

    def run(self, *command):
        result = subprocess.run(
            [*self.command_prefix, *map(str, command)],
            env=os.environ | self.env,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def list_jobs(self):
        """Every job so far, oldest first."""
        fields = {
            "id": "%i",
            "state": "%T",
            "partition": "%P",
            "gres": "%b",
            "cpus": "%C",
            "limit": "%l",
            "memory": "%m",
            "comment": "%k",
        }
        lines = self.run(
            "squeue", "--noheader", "--states=all", "--sort=i", "--format", "|".join(fields.values())
        )
        return [dict(zip(fields, line.split("|"), strict=True)) for line in lines.splitlines()]

    def configure(self):
        for name in ("state", "spool", "bin"):
            (self.directory / name).mkdir()
        for name in ("gpu0", "gpu1"):
            os.mknod(self.directory / name, stat.S_IFCHR | 0o666, os.makedev(1, 3))
        host = socket.gethostname().split(".")[0]
        (self.directory / "slurm.conf").write_text(CONFIG.format(host=host, directory=self.directory))
        (self.directory / "gres.conf").write_text(f"Name=gpu Type=fake File={self.directory}/gpu[0-1]\n")
        (self.directory / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        # The executor strips SLURM_CONF before it calls srun.
        srun = self.directory / "bin/srun"
        srun.write_text(f'#!/bin/sh\nSLURM_CONF={self.env["SLURM_CONF"]} exec {shutil.which("srun")} "$@"\n')
        srun.chmod(0o755)

    def start(self, cleanup):
        subprocess.run(["ip", "netns", "add", self.namespace], check=True)
        cleanup.callback(subprocess.run, ["ip", "netns", "delete", self.namespace])
        self.run("ip", "link", "set", "lo", "up")
        self.run("ip", "addr", "add", "127.0.0.2/8", "dev", "lo")
        self.run("mungekey", "-c", "-k", self.directory / "munge.key")
        files = {
            "key-file": "key",
            "socket": "sock",
            "pid-file": "pid",
            "log-file": "log",
            "seed-file": "seed",
        }
        munged = [
            "munged",
            "--foreground",
            "--force",
            *(f"--{k}={self.directory}/munge.{v}" for k, v in files.items()),
        ]
        for command in (munged, ["slurmctld", "-D"], ["slurmd", "-D"]):
            log = cleanup.enter_context((self.directory / f"{command[0]}.out").open("w"))
            daemon = subprocess.Popen(
                [*self.command_prefix, *command], env=os.environ | self.env, stdout=log, stderr=log
            )
            cleanup.callback(daemon.wait)
            cleanup.callback(daemon.send_signal, signal.SIGTERM)
            wait_until((self.directory / "munge.sock").exists)
        wait_until(lambda: "idle" in self.run("sinfo", "--noheader", "--format=%t"))
        cleanup.callback(self.run, "scancel", "--user=root")


@pytest.fixture(scope="session")
def cluster():
    if os.geteuid() != 0 or not all(map(shutil.which, ["slurmctld", "slurmd", "munged", "ip"])):
        pytest.fail("this needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2")
    with ExitStack() as cleanup:
        # Not pytest's directory: a socket's path must be short.
        cluster = SlurmCluster(Path(cleanup.enter_context(tempfile.TemporaryDirectory())))
        cluster.configure()
        cluster.start(cleanup)
        yield cluster

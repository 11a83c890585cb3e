"""The whole job on hosts that share no disk: network namespaces on a bridge of their own, with the files in S3."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from uuid import uuid4

import pytest

from tests.execution.hosts import ADDRESSES, PHASES, STORE_PORT
from tests.execution.processes import ENVIRONMENT


def ip(words):
    subprocess.run(["ip", *words.split()], check=True, capture_output=True)


@pytest.fixture
def start(tmp_path):
    """Starts a role on a host, whose only writable folder is a file system of its own."""
    prefix, own = f"svm{uuid4().hex[:8]}", tmp_path / "own"
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", prefix], capture_output=True).returncode:
        pytest.skip("it needs iproute2, and the right to make network namespaces")
    environment = {
        name: value for name, value in ENVIRONMENT.items() if not re.match("(?i)AWS_|FSSPEC_|.*_proxy$", name)
    }
    environment |= {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy", "AWS_DEFAULT_REGION": "us-east-1"}
    environment |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.devnull, "TMPDIR": str(own)}
    environment |= {"AWS_ENDPOINT_URL": f"http://{ADDRESSES['scheduler']}:{STORE_PORT}"}
    environment |= {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": str(len(PHASES))}

    def end(process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def start(host, *arguments, output):
        mounted = ["sh", "-c", 'mount -t tmpfs none "$TMPDIR" && cd "$TMPDIR" && exec "$@"', "sh"]
        command = ["ip", "netns", "exec", f"{prefix}-{host}", *mounted, sys.executable, "-m", "tests.execution.hosts"]
        process = subprocess.Popen(
            [*command, *arguments], env=environment, stdout=output, stderr=log, start_new_session=True
        )
        stack.callback(end, process)
        return process

    own.mkdir()
    with ExitStack() as stack, open(tmp_path / "log", "ab") as log:
        stack.callback(ip, f"netns delete {prefix}")
        ip(f"-n {prefix} link add hub up type bridge")
        for host, address in ADDRESSES.items():
            ip(f"netns add {prefix}-{host}")
            stack.callback(ip, f"netns delete {prefix}-{host}")
            ip(f"-n {prefix} link add {host} up master hub type veth peer name wire netns {prefix}-{host}")
            for words in (f"address add {address}/24 dev wire", "link set wire up", "link set lo up"):
                ip(f"-n {prefix}-{host} {words}")
        yield start


def test_the_job_survives_the_death_of_a_worker_in_each_phase(start, tmp_path):
    (traces := tmp_path / "traces").mkdir()
    start("scheduler", "scheduler", output=subprocess.DEVNULL)
    for name in ("one", "two"):
        start(name, "worker", name, output=subprocess.DEVNULL)
    text = (driver := start("driver", "driver", str(traces), output=subprocess.PIPE)).communicate(timeout=300)[0]
    assert not driver.returncode, (tmp_path / "log").read_text()[-6000:]
    found = json.loads(text)
    assert {path.name for path in traces.iterdir()} == set(PHASES)
    assert found["rows"] == 900 and found["accuracy"] == found["evaluated"] > 0.8
    assert found["has_ids"] and found["distance"] < 1e-5

"""Two processes with two devices each, joined over loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import meshio
import pytest
from support import assert_close

SCRIPT = Path(__file__).with_name("in_two_processes.py")


@pytest.mark.slow
def test_they_solve_fail_and_fit_together_and_one_writes(tmp_path, local_processes):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    start = lambda rank: subprocess.Popen(
        [sys.executable, SCRIPT, address, rank], cwd=tmp_path, env=local_processes
    )
    processes = [start(rank) for rank in "01"]
    try:
        assert [process.wait(400) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    assert not os.listdir(tmp_path / "process_1")
    written = meshio.read(tmp_path / "process_0" / "run_0001.vtu")
    x, y, _ = written.points.T
    assert_close(written.point_data["value"], 2 * (1 + x**2 - y * x), 1e-13)

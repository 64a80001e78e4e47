import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import meshio
import pytest
from jax._src import distributed
from support import assert_close

SCRIPT = Path(__file__).parents[1] / "examples" / "many_devices.py"


def numbers(printed):
    (iterations,) = re.findall(r"(\d+) iterations", printed)  # so only one process printed
    return int(iterations), [float(each) for each in re.findall(r"= ([-+.\de]+)", printed)]


@pytest.mark.slow
@pytest.mark.unoptimised
def test_many_devices(tmp_path, monkeypatch, capsys, local_processes):
    for name in "one", "two":
        (tmp_path / name).mkdir()
    command = [sys.executable, SCRIPT, "--local", "2"]
    both = subprocess.run(
        command,
        cwd=tmp_path / "two",
        env=local_processes,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert both.returncode == 0, both.stderr
    monkeypatch.chdir(tmp_path / "one")
    runpy.run_path(str(SCRIPT))["simulate"](0, None)

    (iterations, values), (expected, truths) = map(numbers, (both.stdout, capsys.readouterr().out))
    assert abs(iterations - expected) <= 0.2 * expected
    assert len(values) == 2 and values == pytest.approx(truths, rel=1e-9)
    assert os.listdir(tmp_path / "two") == ["cylinder.vtu"]
    split, whole = (meshio.read(tmp_path / name / "cylinder.vtu") for name in ("two", "one"))
    assert (split.points == whole.points).all()
    for name in "velocity", "pressure", "viscosity":
        assert_close(split.point_data[name], whole.point_data[name], 1e-8)


def test_the_slurm_script_gives_each_task_its_place(tmp_path):
    stand_ins = {
        "scontrol": r"printf '127.0.0.1\n127.0.0.2\n'",
        "srun": 'shift; for rank in 0 1; do SLURM_PROCID=$rank "$@"; done',
        "python": 'echo "$@"',
    }
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    job = {"SLURM_JOB_NODELIST": "node[1-2]", "SLURM_JOB_ID": "31007", "SLURM_NTASKS": "2"}
    settings = {**job, "PATH": f"{tmp_path}:{os.defpath}"}
    printed = subprocess.check_output(
        ["bash", SCRIPT.with_suffix(".sbatch")], env=settings, text=True
    )
    parse, commands = runpy.run_path(str(SCRIPT))["parse"], map(str.split, printed.splitlines())
    assert [parse(words[1:]).join for words in commands] == [
        ["127.0.0.1:21007", "2", r] for r in "01"
    ]


def test_under_slurm_a_process_keeps_all_of_its_gpus(monkeypatch):
    class Connecting(Exception):
        pass

    def connect(*_, **__):
        raise Connecting

    job = {
        "JOB_ID": "7",
        "STEP_NODELIST": "127.0.0.1",
        "NTASKS": "2",
        "PROCID": "1",
        "LOCALID": "0",
    }
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    settings = {}
    monkeypatch.setattr(jax.distributed, "initialize", distributed.State().initialize)
    monkeypatch.setattr(distributed.config, "update", settings.__setitem__)
    monkeypatch.setattr(distributed._jax, "get_distributed_runtime_client", connect)
    with pytest.raises(Connecting):
        runpy.run_path(str(SCRIPT))["join"]("127.0.0.1:21007", "2", "1")
    assert "jax_cuda_visible_devices" not in settings
    with pytest.raises(Connecting):
        jax.distributed.initialize("127.0.0.1:21007", 2, 1)
    assert settings["jax_cuda_visible_devices"] == "0"

"""Carreau flow past a cylinder, and the gradient of its drag, on all devices of all processes.

python examples/many_devices.py              on this machine's devices
python examples/many_devices.py --local 2    as two processes on its CPU, to rehearse
sbatch examples/many_devices.sbatch          on several machines, under Slurm
"""

import argparse
import os
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp

import jaxfem as jf

jax.config.update("jax_enable_x64", True)


def drag(law, flow):
    solution = flow.solve(law)
    return solution.force("cylinder")[0], solution


def simulate(level, devices):
    mesh = jf.cylinder_channel(level).refine(lambda x: jnp.hypot(x[0] - 0.2, x[1] - 0.2) < 0.08)
    inflow = jf.Velocity(lambda x: jnp.array([1.2 * x[1] * (0.41 - x[1]) / 0.41**2, 0.0]))
    walls = dict.fromkeys(["walls", "cylinder"], jf.NoSlip())
    conditions = {"inlet": inflow, "outlet": jf.Pressure(0.0), **walls}
    flow = jf.Flow(mesh, conditions, preconditioner="multigrid", devices=devices)
    law = jf.Carreau(eta_0=0.02, eta_inf=0.001, relaxation_time=1.0, n=0.5)
    (force, solution), gradient = jax.jit(jax.value_and_grad(drag, has_aux=True))(law, flow)

    jf.write_vtu("cylinder.vtu", solution)  # every process calls this, and the first writes
    if jax.process_index() == 0:
        print(f"{jax.device_count()} devices in {jax.process_count()} processes")
        print(f"{flow.num_unknowns} unknowns, {solution.iterations} iterations")
        print(f"drag = {force:.12e}, d drag / d n = {gradient.n:.12e}")


def join(address, count, rank):
    # If JAX detected Slurm, it would give this process only one of its machine's GPUs.
    jax.distributed.initialize(
        address, int(count), int(rank), cluster_detection_method="deactivate"
    )


def rehearse(count, level):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    settings = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_COORDINATOR_BIND_ADDRESS": address}
    command = [sys.executable, __file__, f"--level={level}", "--join", address, str(count)]
    processes = [subprocess.Popen([*command, str(rank)], env=settings) for rank in range(count)]
    sys.exit(any([process.wait() for process in processes]))  # noqa: C419


def parse(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--level", type=int, default=0, help="refinements of the mesh")
    parser.add_argument("--local", type=int, metavar="COUNT", help="start this many processes")
    parser.add_argument("--join", nargs=3, metavar=("HOST:PORT", "COUNT", "RANK"))
    return parser.parse_args(arguments)


if __name__ == "__main__":
    options = parse()
    if options.local:
        rehearse(options.local, options.level)
    if options.join:
        join(*options.join)
    simulate(options.level, jax.devices())

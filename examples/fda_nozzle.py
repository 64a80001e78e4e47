"""The FDA's benchmark nozzle at throat Reynolds number 500, beside its measured velocities.

The flow passes a cone, a throat and a sudden expansion. The table that you name has a header, and
in its first three columns the distance from the expansion (m), the velocity on the axis (m/s) and
its standard deviation. The FDA publishes the measurements at doi:10.17917/C78G69.
"""

import argparse
import sys
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

PIPE, THROAT = 0.006, 0.002  # radii, in metres
INLET, CONE, NECK, OUTLET = -0.1, -0.062685, -0.04, 0.3  # where they are or start
DENSITY, VISCOSITY, FLOW_RATE = 1056, 0.0035, 5.20624e-6
CORE = 5  # cells across the throat


def graded(start, end, cells, ratio):
    """Without `end`. The last cell is about `ratio` times the first."""
    return start + (end - start) * (ratio ** (np.arange(cells) / cells) - 1) / (ratio - 1)


def nozzle():
    """A grid that follows the wall, with further rows only behind the expansion."""
    half = NECK / 2
    parts = (INLET, CONE, 5, 0.3), (CONE, NECK, 12, 0.15), (NECK, half, 9, 8), (half, 0, 9, 0.1)
    z = np.r_[*(graded(*part) for part in parts), graded(0, OUTLET, 30, 60), OUTLET]
    shares = np.r_[graded(0, 1, CORE, 0.25), graded(1, PIPE / THROAT, 5, 6), PIPE / THROAT]
    r = np.outer(np.interp(z, [CONE, NECK], [PIPE, THROAT]), shares)
    points = np.c_[np.repeat(z, len(shares)), r.ravel()]
    i, j = np.indices((len(z) - 1, len(shares) - 1))
    first = (i * len(shares) + j)[(j < CORE) | (z[i] >= 0)]
    mesh = jf.mesh_from_arrays(points, first[:, None] + [0, len(shares), len(shares) + 1, 1])
    sides = {
        "inlet": lambda x: x[0] < INLET + 1e-9,
        "outlet": lambda x: x[0] > OUTLET - 1e-9,
        "axis": lambda x: x[1] < 1e-9,
        "wall": lambda x: (x[0] > INLET + 1e-9) & (x[0] < OUTLET - 1e-9) & (x[1] > 1e-9),
    }
    for name, where in sides.items():
        mesh = mesh.name_boundary(name, where)
    return mesh


def read_velocities(path):
    try:
        header, *rows = [
            row for row in path.read_text("latin-1").splitlines() if row.strip(",;\t ")
        ]
        separator = max(",;\t", key=header.count)
        z, u, std = np.array([row.split(separator)[:3] for row in rows], float).T
    except ValueError as error:
        raise ValueError(
            f"{path} needs one line of header, then rows of numbers: z, u and its std ({error})."
        ) from None
    return z, u, std


def draw(solution, z, measured, deviation, path):
    along = np.linspace(INLET, 0.12, 300)
    axis = solution.velocity_field.space.mesh.locate(np.c_[along, 0 * along])
    figure, (top, bottom) = plt.subplots(2, sharex=True, figsize=(9, 5), height_ratios=(1, 3))
    jf.plot.field(solution, "velocity", ax=top).set(aspect="auto", xlabel="", ylabel="r (m)")
    bottom.plot(along, solution.velocity(axis)[:, 0], label="computed")
    bottom.errorbar(z, measured, deviation, fmt="o", label="measured")
    bottom.set(xlim=along[[0, -1]], xlabel="z (m)", ylabel="velocity on the axis (m/s)")
    bottom.legend()
    figure.savefig(path, dpi=150, bbox_inches="tight")
    plt.close(figure)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a CSV file of the velocities on the axis")
    parser.add_argument("--figure", type=Path, default="fda_nozzle.png", help="(%(default)s)")
    options = parser.parse_args(arguments)
    z, measured, deviation = read_velocities(options.data)
    mesh = nozzle()
    stations = mesh.locate(np.c_[z, 0 * z])

    ends = {"inlet": jf.FlowRate(FLOW_RATE), "outlet": jf.Pressure(0)}
    sides = {"axis": jf.Slip(), "wall": jf.NoSlip()}
    flow = jf.Flow(mesh, ends | sides, DENSITY, degree=3, axisymmetric=True)
    solution = flow.solve(jf.Newtonian(VISCOSITY))
    computed = np.asarray(solution.velocity(stations)[:, 0])

    print(f"{flow.num_unknowns} unknowns\n{'z (m)':>8}{'computed':>10}{'measured':>10}")
    for row in zip(z, computed, measured, deviation, strict=True):
        print("{:8.3f}{:10.3f}{:10.3f} ± {:.3f}".format(*row))
    print(f"Largest difference: {abs(computed - measured).max() / measured.max():.1%} of the peak")
    draw(solution, z, measured, deviation, options.figure)
    print(f"Saved {options.figure}")
    return computed


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, RuntimeError) as error:
        sys.exit(f"error: {error}")

"""Fit a fluid's Carreau parameters to measurements of its flow past a cylinder.

The default measurements are simulated: 80 velocity probes and 12 pressure taps, with Gaussian
noise, for η₀ = 0.02, η∞ = 0.001, λ = 1 and n = 0.5.

Your own 2D mesh needs a straight boundary `inlet`, which gets a parabolic inflow, and an `outlet`
at pressure 0. Its other boundaries are walls. Your own table has the columns x, y, quantity
(u, v or p), value and, if you know it, sigma; or x, y and a column for each quantity.
"""

import argparse
import dataclasses
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

HERE = Path(__file__).parent
PARAMETERS = [field.name for field in dataclasses.fields(jf.Carreau)]


def parabolic_inflow(mesh, peak):
    vertices = jf.Space(mesh, 1)
    x = np.asarray(vertices.positions(vertices.boundary_nodes("inlet")))
    along = x[:, np.ptp(x, axis=0).argmax()]
    start, span = x[along.argmin()], x[along.argmax()] - x[along.argmin()]
    if not np.isclose(np.linalg.norm(span), mesh.area("inlet")):
        raise ValueError("The inlet must be one straight line.")
    normal = np.array([span[1], -span[0]]) / np.linalg.norm(span)
    offsets = np.asarray(mesh.centres()) - (start + span / 2)
    inward = normal * np.sign(offsets[np.linalg.norm(offsets, axis=1).argmin()] @ normal)

    def inflow(x):
        s = jnp.dot(x - start, span) / (span @ span)
        return 4 * peak * s * (1 - s) * inward

    return inflow


def build_flow(options):
    mesh = jf.read_mesh(options.mesh) if options.mesh else jf.cylinder_channel()
    if mesh.dim != 2:
        raise ValueError(f"This example takes a 2D mesh, not one in {mesh.dim}D.")
    conditions = dict.fromkeys(mesh.boundary_names, jf.NoSlip())
    conditions["inlet"] = jf.Velocity(parabolic_inflow(mesh, options.peak))
    conditions["outlet"] = jf.Pressure(0.0)
    return jf.Flow(mesh, conditions, options.density, options.degree, backend=options.backend)


def draw(solution, data, result, start):
    layout = [["flow", "flow"], ["match", "law"]]
    figure, axes = plt.subplot_mosaic(
        layout, figsize=(10, 7), height_ratios=(1, 2), layout="constrained"
    )
    jf.plot.field(solution, ax=axes["flow"])
    jf.plot.streamlines(solution, ax=axes["flow"])
    axes["flow"].plot(*data.points.T, ".", color="tab:red", markersize=4)
    axes["flow"].set_title("The fitted flow, and the probes")
    jf.plot.fit(result, data, ax=axes["match"])

    rates = np.logspace(-2, 3) / float(result.params.relaxation_time)
    logarithm, error = result.propagate(lambda law: jnp.log(law(rates)))
    axes["law"].loglog(rates, start(rates), "--", color="grey", label="start")
    axes["law"].loglog(rates, np.exp(logarithm), label="fit")
    band = jnp.exp(logarithm - 2 * error), jnp.exp(logarithm + 2 * error)
    axes["law"].fill_between(rates, *band, alpha=0.25, label="± 2 standard errors")
    axes["law"].set(xlabel="shear rate", ylabel="viscosity")
    axes["law"].legend(frameon=False)
    return figure


def parse(arguments):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--mesh", type=Path, help="a mesh file; by default the built-in channel")
    add("--data", type=Path, default=HERE / "cylinder_carreau_noisy.csv", help="the measurements")
    add("--peak", type=float, default=0.3, help="the inflow's peak speed (%(default)s)")
    add("--density", type=float, default=1.0, help="(%(default)s)")
    add("--start", type=float, nargs=4, default=(0.05, 0.001, 0.3, 0.7), metavar=tuple(PARAMETERS))
    add("--fixed", nargs="*", default=["eta_inf"], choices=PARAMETERS, help="(eta_inf)")
    add("--degree", type=int, default=3, help="of the velocity (%(default)s)")
    add("--backend", default="auto", choices=["auto", "xla", "llvm", "pallas"])
    add("--figure", type=Path, default="fit_carreau.png", help="(%(default)s)")
    return parser.parse_args(arguments)


def main(arguments=None):
    options = parse(arguments)
    flow, data = build_flow(options), jf.read_probes(options.data)
    probes, start = flow.mesh.locate(data.points), jf.Carreau(*options.start)
    backend = jf.default_backend() if options.backend == "auto" else options.backend
    simulated = " (simulated)" if options.data == HERE / "cylinder_carreau_noisy.csv" else ""
    print(f"{len(data.value)} measurements{simulated}, {flow.num_unknowns} unknowns")
    print(f"Back end: {backend} on {jax.devices()[0].device_kind}")

    def predict(law):
        solution = flow.solve(law)
        return data.pick(solution.velocity(probes), solution.pressure(probes))

    result = jf.fit(predict, start, data.value, data.sigma, options.fixed, progress=True)
    print(result)

    figure = draw(flow.solve(result.params), data, result, start)
    figure.savefig(options.figure, dpi=150)
    plt.close(figure)
    print(f"Saved {options.figure}")
    return result


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, RuntimeError) as error:
        sys.exit(f"error: {error}")

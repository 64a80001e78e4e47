"""Fit Carreau parameters to a capillary rheometer's pressure drop against flow rate.

The model holds the barrel and the cone as well as the capillary, so the data need no correction for
the entrance or for the shape of the profile. They are simulated, with 1% of noise, for a polymer
solution with η₀ = 10 Pa·s, η∞ = 0.001 Pa·s, λ = 0.5 s and n = 0.45.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

BARREL, RADIUS, LENGTH = 2e-3, 0.5e-3, 10e-3  # in metres: two radii, and the capillary's length
FLOW_RATES = np.geomspace(1e-11, 1e-7, 9)  # m³/s
FLUID, NOISE = jf.Carreau(10.0, 0.001, 0.5, 0.45), 0.01


def rheometer():
    """The capillary starts at x = 0, after a cone 1.5 mm long."""
    stations = 1e-3 * np.array([-6, -4, -2.5, -1.5, -0.8, -0.35, -0.1, 0, 0.1, 0.35, 1, 3, 10])

    def shape(x):
        along = jnp.interp(x[0], np.linspace(0, 1, len(stations)), stations)
        radius = jnp.interp(along, np.array([-1.5e-3, 0]), np.array([BARREL, RADIUS]))
        return jnp.array([along, x[1] * radius])

    mesh = jf.box((len(stations) - 1, 4)).transform(shape)
    ends = {"xmin": jf.FlowRate(0), "xmax": jf.Pressure(0)}
    sides = {"ymin": jf.Slip(), "ymax": jf.NoSlip()}
    return jf.Flow(mesh, ends | sides, density=1000, degree=3, axisymmetric=True)


def main():
    flow = rheometer()
    transducer = flow.mesh.locate([[-5e-3, BARREL]])

    @jax.jit
    def predict(law):
        drop = lambda q: flow.solve(law, {"xmin": jf.FlowRate(q)}).pressure(transducer)[0]
        return jax.vmap(drop)(FLOW_RATES)

    measured = predict(FLUID) * np.random.default_rng(0).normal(1, NOISE, len(FLOW_RATES))
    start = jf.Carreau(3.0, 0.001, 2.0, 0.7)
    result = jf.fit(predict, start, measured, NOISE * measured, fixed="eta_inf")
    print(result)

    figure, ax = plt.subplots(layout="constrained")
    ax.loglog(FLOW_RATES, measured, "o", label="simulated measurements")
    ax.loglog(FLOW_RATES, predict(start), "--", color="grey", label="start")
    ax.loglog(FLOW_RATES, fitted := predict(result.params), label="fit")
    ax.set(xlabel="flow rate (m³/s)", ylabel="pressure drop (Pa)")
    ax.legend()
    figure.savefig("capillary.png", dpi=150)
    plt.close(figure)
    print("Saved capillary.png")
    return result, fitted


if __name__ == "__main__":
    main()

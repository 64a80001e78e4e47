"""Blood flows through a narrowed vessel in 3D; recover its viscosity law from that flow.

python examples/stenosis.py [LEVEL]

The measurements are simulated, with noise: the pressure drop at three flow rates, and velocities
behind the narrowing. Level 0 is a coarse mesh for a CPU. With a GPU try level 2, which has 270,000
unknowns and is solved by multigrid.
"""

import sys

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

RADIUS, LENGTH = 2e-3, 24e-3  # m
FLOW_RATES = np.array([5e-9, 5e-8, 5e-7])  # m³/s, up to a Reynolds number of 45
BLOOD = jf.Carreau(eta_0=0.056, eta_inf=0.00345, relaxation_time=3.313, n=0.3568)
NOISE = 0.01


def narrow(x):
    """A plaque on one side takes 40% of the diameter. Cells are shortest around it."""
    z = x[2] + 0.1 * LENGTH * jnp.sin(2 * jnp.pi * x[2] / LENGTH)
    plaque = 0.4 * jnp.exp(-(((z - 0.45 * LENGTH) / (1.5 * RADIUS)) ** 2))
    return jnp.array([(1 - plaque) * x[0] + plaque * RADIUS, (1 - plaque) * x[1], z])


def main(level=0):
    mesh = jf.pipe(RADIUS, LENGTH, level).transform(narrow)
    conditions = {"inlet": jf.FlowRate(0), "outlet": jf.Pressure(0), "walls": jf.NoSlip()}
    flow = jf.Flow(mesh, conditions, density=1060)
    tap = mesh.locate([[0, 0, RADIUS]])
    across = mesh.locate([[x, 0, 0.7 * LENGTH] for x in RADIUS * np.linspace(-0.8, 0.8, 9)])
    solve = lambda law, rate: flow.solve(law, {"inlet": jf.FlowRate(rate)})

    def observe(law, rate):
        solution, speed = solve(law, rate), rate / (jnp.pi * RADIUS**2)
        return jnp.log(solution.pressure(tap)), solution.velocity(across)[:, 2] / speed

    predict = lambda law: jax.vmap(observe, (None, 0))(law, FLOW_RATES)
    random = np.random.default_rng(0)
    exact = zip(*(observe(BLOOD, rate) for rate in FLOW_RATES), strict=True)
    measured = tuple(random.normal(np.array(each), NOISE) for each in exact)
    start = jf.Carreau(eta_0=0.1, eta_inf=0.002, relaxation_time=3.313, n=0.5)
    # These shear rates never reach the plateau, so they cannot tell λ from η₀.
    result = jf.fit(predict, start, measured, NOISE, fixed="relaxation_time")
    print(result)

    figure, ax = plt.subplots(figsize=(3.5, 7), layout="constrained")
    jf.plot.slice(solve(result.params, FLOW_RATES[1]), "viscosity", y=0, ax=ax)
    ax.set_xticks([-RADIUS, RADIUS])
    figure.savefig("stenosis.png", dpi=150)
    plt.close(figure)
    print("Saved stenosis.png")
    return result


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""Blood pulses through an artery whose radius narrows by 40%. How is the wall sheared?

The flow separates behind the narrowing in part of each beat. There the wall shear stress is low on
average and changes direction, which the oscillatory shear index measures, from 0 to 0.5.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

RADIUS, START, END = 1.5e-3, -12e-3, 30e-3  # in metres
MEAN_FLOW, PERIOD = 0.8e-6, 0.8  # m³/s and s
BEATS, STEPS = 2, 50  # steps in each beat
BLOOD = jf.Carreau(eta_0=0.056, eta_inf=0.00345, relaxation_time=3.313, n=0.3568)


def radius(x):
    return RADIUS * (1 - 0.4 * jnp.exp(-((x / 2e-3) ** 2)))


def artery():
    def shape(x):
        along = 3e-3 * jnp.sinh(x[0])  # the shortest cells are at the narrowing
        return jnp.array([along, radius(along) * jnp.sin(1.2 * x[1]) / np.sin(1.2)])

    first, last = np.arcsinh(np.array([START, END]) / 3e-3)
    return jf.box((24, 4), (first, 0), (last, 1)).transform(shape, degree=3)


def flow_rate(t):
    phase = 2 * np.pi * t / PERIOD
    return MEAN_FLOW * (1 + 0.6 * jnp.sin(phase) - 0.25 * jnp.cos(2 * phase))


def draw(solution, along, mean, index):
    figure, axes = plt.subplots(3, sharex=True, figsize=(9, 5), layout="constrained")
    jf.plot.field(solution, "viscosity", ax=axes[0]).set(aspect="auto", xlabel="", ylabel="r (m)")
    axes[1].semilogy(along, mean)
    axes[1].set(ylabel="mean stress (Pa)")
    axes[2].plot(along, index)
    axes[2].set(xlabel="x (m)", ylabel="oscillatory index")
    figure.savefig("pulsatile_blood.png", dpi=150, bbox_inches="tight")
    plt.close(figure)


def main():
    mesh, along = artery(), np.linspace(START, END, 211)
    wall = mesh.locate(np.c_[along, 0.9999 * radius(along)])
    ends = {"xmin": jf.FlowRate(flow_rate(0)), "xmax": jf.Pressure(0)}
    sides = {"ymin": jf.Slip(), "ymax": jf.NoSlip()}
    flow = jf.Flow(mesh, ends | sides, density=1060, degree=3, axisymmetric=True)

    def observe(solution):
        stress = solution.wall_shear_stress("ymax", wall)
        return {"time": solution.time, "stress": stress, "outflow": solution.flow_rate("xmax")}

    pulse = lambda t: {"xmin": jf.FlowRate(flow_rate(t))}
    final, history = flow.evolve(BLOOD, None, PERIOD / STEPS, BEATS * STEPS, observe, pulse)

    stress = np.asarray(history["stress"][-STEPS:])
    mean = np.linalg.norm(stress, axis=2).mean(0)
    index = (1 - np.linalg.norm(stress.mean(0), axis=1) / mean) / 2
    print(f"Wall shear stress over the last beat: {mean[0]:.2f} Pa at the inlet,")
    print(f"up to {mean.max():.1f} Pa at x = {1e3 * along[mean.argmax()]:.1f} mm.")
    print(
        f"Oscillatory index: up to {index.max():.2f} at x = {1e3 * along[index.argmax()]:.1f} mm."
    )
    draw(final, along, mean, index)
    print("Saved pulsatile_blood.png")
    return history, along, index


if __name__ == "__main__":
    main()

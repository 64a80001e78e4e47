"""Plan an experiment: move six velocity probes to where they say most about a Carreau fluid.

The fluid flows through a channel that narrows to half its width. The gradient of the expected
errors by the probes' positions passes through `mesh.locate`.
"""

import jax
import jax.numpy as jnp
import optax

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

LENGTH, NOISE = 6e-3, 2e-5  # m and m/s
LAW = jf.Carreau(eta_0=2.0, eta_inf=0.0, relaxation_time=0.5, n=0.5)


def in_channel(unit):
    """Map the unit square to the upper half of the channel."""
    half_width = 1e-3 * (0.75 - 0.25 * jnp.tanh(8 * (unit[0] - 0.5)))
    return jnp.array([LENGTH * unit[0], half_width * unit[1]])


mesh = jf.box((12, 4)).transform(in_channel, degree=3)
ends = {"xmin": jf.Pressure(60.0), "xmax": jf.Pressure(0.0)}
flow = jf.Flow(mesh, {**ends, "ymin": jf.Slip(), "ymax": jf.NoSlip()}, density=0, degree=3)


def relative_errors(places, flow):
    """Return the expected errors of η₀, λ and n, for probes at `places` in the unit square."""
    probes = flow.mesh.locate(jax.vmap(in_channel)(places))
    std = jf.expected_std(lambda law: flow.solve(law).velocity(probes), LAW, NOISE, "eta_inf")
    names = "eta_0", "relaxation_time", "n"
    return jnp.array([getattr(std, name) / getattr(LAW, name) for name in names])


@jax.jit
@jax.value_and_grad
def criterion(places, flow):
    return jnp.log(relative_errors(places, flow)).mean()


def main(steps=60):
    places = jnp.stack([jnp.linspace(0.2, 0.8, 6), jnp.full(6, 0.4)], 1)
    optimizer = optax.adam(optax.cosine_decay_schedule(0.05, steps))
    state, history = optimizer.init(places), []
    for _ in range(steps):
        value, slopes = criterion(places, flow)
        history.append((float(jnp.exp(value)), places))
        updates, state = optimizer.update(slopes, state)
        places = jnp.clip(places + updates, 0.02, 0.98)
    (before, first), (after, best) = history[0], min(history, key=lambda each: each[0])
    print(f"The mean relative error falls from {before:.1%} to {after:.1%}, with probes at, in mm:")
    print((1e3 * jax.vmap(in_channel)(best)).round(2))
    return first, best


if __name__ == "__main__":
    main()

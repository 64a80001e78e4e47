"""Learn a viscosity curve with a small neural network, from one velocity profile.

A known pressure gradient drives the fluid along a channel. The shear rate runs from 0 at the centre
to its largest at the walls, so the profile holds the whole curve in between. The data are
simulated: a Carreau fluid, with Gaussian noise.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

FLUID = jf.Carreau(eta_0=1.0, eta_inf=0.05, relaxation_time=2.0, n=0.5)
GRADIENT, NOISE, STEPS = 10.0, 0.01, 80


class Network(jf.ViscosityLaw):
    """One hidden layer of sigmoids. An `equinox.nn.MLP` could be a field just as well.

    But a free network may stray to where stress falls as the rate rises, and there a solve fails.
    Input weights between 0 and 1 and positive output weights rule that out.
    """

    inputs: jax.Array
    biases: jax.Array
    outputs: jax.Array

    def viscosity(self, rate_squared):
        log_rate = jnp.log(rate_squared + 0.1) / 2  # smooth at rest
        hidden = jax.nn.sigmoid(self.biases - jax.nn.sigmoid(self.inputs) * log_rate)
        return jnp.exp(self.outputs) @ hidden


def measure(y):
    """The speed at heights `y`. The stress is the gradient times the distance from the centre."""
    rate = np.linspace(0, 30, 30_000)
    distance = FLUID(rate) * rate / GRADIENT
    lag = np.cumsum(rate * np.gradient(distance))
    speed = np.interp(0.5, distance, lag) - np.interp(abs(y - 0.5), distance, lag)
    return speed + np.random.default_rng(0).normal(0, NOISE, len(y))


def main():
    mesh = jf.box((1, 8), periodic=(0,))
    walls = {"ymin": jf.NoSlip(), "ymax": jf.NoSlip()}
    flow = jf.Flow(mesh, walls, density=0, degree=3, body_force=jnp.array([GRADIENT, 0.0]))
    y = np.linspace(0.01, 0.99, 60)
    probes, measured = mesh.locate([[0.5, height] for height in y]), measure(y)

    optimizer = optax.lbfgs()

    @jax.jit
    def step(law, state, flow):
        def loss(law):  # about 1 when only noise is left
            return jnp.mean((flow.solve(law).velocity(probes)[:, 0] - measured) ** 2) / NOISE**2

        value, grad = optax.value_and_grad_from_state(loss)(law, state=state)
        updates, state = optimizer.update(grad, state, law, value=value, grad=grad, value_fn=loss)
        return optax.apply_updates(law, updates), state, jnp.sqrt(value)

    law = Network(*jax.random.normal(jax.random.key(0), (3, 8)))
    state = jax.tree.map(np.asarray, optimizer.init(law))  # weak types would compile twice
    for count in range(STEPS + 1):
        law, state, misfit = step(law, state, flow)
        if count % 20 == 0:
            print(f"step {count:2}: the misfit is {misfit:.3g} times the noise")

    print("shear rate  learnt    true")
    for rate in 1, 2, 5, 10, 20:
        print(f"{rate:10}  {law(rate):.4f}  {FLUID(rate):.4f}")
    return law, misfit


if __name__ == "__main__":
    main()

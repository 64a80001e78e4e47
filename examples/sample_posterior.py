"""Sample the posterior of a flow fit with NumPyro, which you must install. The data are simulated.

Pressure drops over a corrugated channel, at four flow rates, give a fluid's λ and n. The four
chains are one batch, and so are the flow rates within each.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer import HMC, MCMC

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

CHAINS = 4
FLOW_RATES = np.geomspace(3e-7, 3e-5, 4)  # m²/s, through half the channel
TRUTH = jf.Carreau(eta_0=2.0, eta_inf=0.0, relaxation_time=0.5, n=0.5)

corrugate = lambda x: x.at[1].multiply(1 + 0.2 * jnp.cos(jnp.pi * x[0] / 2e-3))
mesh = jf.box((4, 2), upper=(4e-3, 1e-3)).transform(corrugate, degree=2)
ends = {"xmin": jf.FlowRate(1e-6), "xmax": jf.Pressure(0.0)}
flow = jf.Flow(mesh, {**ends, "ymin": jf.Slip(), "ymax": jf.NoSlip()}, density=0)
tap = mesh.locate([[5e-4, 5e-4]])


def predict(law):
    pressure = lambda rate: flow.solve(law, {"xmin": jf.FlowRate(rate)}).pressure(tap)[0]
    return jnp.log(jax.vmap(pressure)(FLOW_RATES))


def main(draws=250):
    observed = predict(TRUTH) + np.random.default_rng(0).normal(0, 0.03, len(FLOW_RATES))
    result = jf.fit(predict, TRUTH, observed, sigma=0.03, fixed=("eta_0", "eta_inf"))
    print(result)

    # The prior is flat in ln λ and n. The fit's covariance turns those into standard variables.
    best = jnp.array([jnp.log(result.params.relaxation_time), result.params.n])
    sizes = np.array([result.params.relaxation_time, 1])
    factor = np.linalg.cholesky(result.covariance / np.outer(sizes, sizes))

    def law_at(z):
        logarithm, n = best + factor @ z
        return dataclasses.replace(result.params, relaxation_time=jnp.exp(logarithm), n=n)

    kernel = HMC(
        potential_fn=lambda z: -result.log_likelihood(law_at(z)),
        step_size=0.75,
        trajectory_length=1.5,
    )
    options = {"num_chains": CHAINS, "chain_method": "vectorized", "progress_bar": False}
    sampler = MCMC(kernel, num_warmup=0, num_samples=draws, **options)
    sampler.run(jax.random.key(0), init_params=jax.random.normal(jax.random.key(1), (CHAINS, 2)))
    laws = jax.vmap(law_at)(sampler.get_samples())
    for name in result.names:
        low, high = np.percentile(getattr(laws, name), [2.5, 97.5])
        print(f"95% of the draws of {name} lie between {low:.3g} and {high:.3g}.")
    return result, laws


if __name__ == "__main__":
    main()

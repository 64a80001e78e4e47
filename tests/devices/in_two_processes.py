"""Run by test_processes.py: ADDRESS RANK. Every process checks its own results."""

import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close, scrambled, with_hanging_nodes

import jaxfem as jf
from jaxfem.transport import Grid, Species, Transport

address, rank = sys.argv[1], int(sys.argv[2])
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(
    address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
)

mesh = with_hanging_nodes(scrambled((5, 3), jitter=0.2), 1)
space = jf.Space(mesh, 2, devices=jax.devices())
exact = lambda x: 1 + x[0] ** 2 - x[1] * x[0]
probes = space.mesh.locate([[0.1, 0.2], [0.5, 0.5], [0.9, 0.7]])
u = space.interpolate(exact)
assert not u.is_fully_addressable
assert_close(space.evaluate(u, probes), [0.99, 1.0, 1.18], 1e-13)

op = jf.Operator(space, lambda u, grad_u, x, k: (2.0, k * grad_u))
solve = lambda k: jf.solve(op, k, {"all": exact}).value
with pytest.raises(Exception, match="The solve failed"):
    jax.block_until_ready(solve(jnp.nan))
for predict in solve, lambda k: space.evaluate(solve(k), probes):
    observed = u if predict is solve else space.evaluate(u, probes)
    assert jf.fit(predict, 3.0, observed, 1e-3).params == pytest.approx(1, abs=1e-7)

os.mkdir(f"process_{rank}")
jf.write_pvd(f"process_{rank}/run.pvd", [0, 1], (jf.Field(space, t * u) for t in (1, 2)))


@jax.jit
def final_and_gradient(problem, dt):
    final, pull_back = jax.vjp(lambda problem: problem.advance(density, dt, 2), problem)
    return final, pull_back(final)[0].velocity


density, velocity = np.random.default_rng(0).random((2, 12))
options = {"velocity": 0.1 * velocity[:, None], "permittivity": 3e7}
ions, alone = (
    Transport(Grid([12], 1.0), Species(0.1, 1), devices=devices, **options)
    for devices in (jax.devices(), None)
)
assert not ions.velocity.is_fully_addressable
results = final_and_gradient(ions, 1.0), final_and_gradient(alone, 1.0)
for actual, expected in zip(*results, strict=True):
    for shard in actual.addressable_shards:
        np.testing.assert_allclose(shard.data, np.asarray(expected)[shard.index], rtol=1e-12)
with pytest.raises(ValueError, match="largest allowed"):
    ions.advance(results[0][0], 100.0)
with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="largest allowed"):
    jax.block_until_ready(final_and_gradient(ions, 100.0))

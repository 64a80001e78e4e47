"""Draw the picture of the README and the home page: Carreau flow past a cylinder."""

from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

inflow = lambda x: jnp.array([2.4 * x[1] * (0.41 - x[1]) / 0.41**2, 0.0])
walls = {"walls": jf.NoSlip(), "cylinder": jf.NoSlip()}
conditions = {"inlet": jf.Velocity(inflow), "outlet": jf.Pressure(0.0), **walls}
flow = jf.Flow(jf.cylinder_channel(1), conditions, degree=5)
solution = flow.solve(jf.Carreau(eta_0=0.004, eta_inf=0.0002, relaxation_time=1.0, n=0.5))

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 2.1), layout="constrained")
jf.plot.field(solution, "velocity", ax=left)
jf.plot.field(solution, "viscosity", ax=right, cmap="magma")
from_inlet = [(0.01, y) for y in np.linspace(0.015, 0.395, 20)]
in_eddies = [(0.3, 0.185), (0.3, 0.216)]
style = {"ax": left, "broken_streamlines": False, "arrowstyle": "-"}
jf.plot.streamlines(solution, start_points=from_inlet, **style)
jf.plot.streamlines(solution, start_points=in_eddies, maxlength=0.25, **style)
for ax in left, right:
    ax.set(xlim=(0, 0.95), xlabel="", ylabel="", xticks=[], yticks=[])

jpeg = {"quality": 92, "subsampling": 0, "optimize": True}
figure.savefig(Path(__file__).with_suffix(".jpg"), dpi=150, pil_kwargs=jpeg)

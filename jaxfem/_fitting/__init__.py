"""Nonlinear least squares, and the uncertainty of its result.

`fit` flattens the parameters into `unknowns` and builds a `problem`. Either `trust_region` (SciPy)
or `descent` (Optax) minimises it, and `convergence` tests both. `uncertainty` and `verdicts` assess
the minimum for the `result`.
"""

"""Turn a function of small arrays into a scalar `Program`.

`jaxpr` interprets the function on NumPy arrays whose entries are the numbers of the program's
steps. The other modules hold the rules for JAX's primitives.
"""

"""Turn a function of small arrays into a `Program`, by running its jaxpr on arrays of steps."""

"""One-dimensional bases and quadrature, and sum factorisation."""

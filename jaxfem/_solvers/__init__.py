"""Krylov, Newton, multigrid, sparse LU and implicit differentiation."""

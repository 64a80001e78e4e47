"""Finite element spaces: their unknowns, and how cells share them."""

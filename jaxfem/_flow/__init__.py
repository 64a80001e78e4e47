"""Incompressible flow of generalised Newtonian fluids."""

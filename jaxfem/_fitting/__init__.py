"""Least squares and its uncertainties."""

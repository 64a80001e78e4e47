"""Operators from point functions, the built-in forms, and their matrices."""

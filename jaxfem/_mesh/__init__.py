"""Topology, geometry, generators, refinement and point location."""

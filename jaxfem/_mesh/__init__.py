"""A mesh is an array of cell shapes over a static topology.

`mesh.py` has the public class. Its `topology.py` holds the refinement tree of `forest.py`, on which
`numbering.py` numbers nodes, and which `partition.py` and `layout.py` split between devices.
`geometry.py` and `multilinear.py` give Jacobians at quadrature points.

`box.py`, `pipe.py` and `cylinder.py` generate meshes. Those from files pass through `elements.py`,
`splitting.py`, `connectivity.py` and `joining.py`. `location.py` finds points in cells.
"""

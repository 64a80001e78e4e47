"""Files of meshes, measurements and results."""

"""Files of meshes and measurements."""

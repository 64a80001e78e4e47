"""Read meshes and measurements from files, and write results to them."""

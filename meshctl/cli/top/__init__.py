"""`top`: the mesh, live."""

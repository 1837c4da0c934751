"""What the mesh concludes of each member: its load, and whether it is up and busy."""

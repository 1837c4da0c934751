"""Being a member: its session, its view of the mesh, and what it reports."""

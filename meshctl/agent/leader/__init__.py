"""Campaigning, and leading the mesh."""

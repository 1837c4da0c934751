"""Operators' commands, as edits. They need no leader, and no NumPy."""

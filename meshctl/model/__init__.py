"""Frozen records, policy, mesh files and errors."""

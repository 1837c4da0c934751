"""Turning the client's values into lines and tables."""

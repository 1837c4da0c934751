"""Carrying out the worker's actions on this member's programs and state."""

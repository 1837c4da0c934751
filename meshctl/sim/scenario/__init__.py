"""Runs a scenario file through the real scheduler, with simulated members."""

"""Sensors for a machine's capacity and load."""

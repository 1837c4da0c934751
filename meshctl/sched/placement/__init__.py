"""Giving instances a holder and room, replacing those that are lost, and letting go of old state."""

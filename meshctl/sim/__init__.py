"""Simulators that drive the real decisions."""

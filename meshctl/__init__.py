"""A leader-elected migration controller."""

__version__ = "0.2.0"

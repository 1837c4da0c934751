"""A leader-elected migration controller."""

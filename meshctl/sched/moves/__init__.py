"""A move's life: its phases, its start, what forces one, and its verdict."""

"""The store in an SQLite file, for members on one machine."""

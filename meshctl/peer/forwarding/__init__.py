"""Passing TCP connections on to a program, wherever it is. It is told the routes, and knows nothing of the store."""

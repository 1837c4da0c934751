"""Answering the calls of other members and of clients."""

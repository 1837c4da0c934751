"""The decisions of a member: what it should hold and what it has in, actions out."""

"""The loops of a member: they read, call sched, and write."""

"""Every decision, as pure code: no I/O, no clock, no trio."""

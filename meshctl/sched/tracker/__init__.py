"""Automatic moves: which units would gain, and the timers and budget that hold them back."""

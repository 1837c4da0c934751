"""Lockstep groups: which members a gang runs on, how it changes them, and starting and stopping it as one."""

"""The keeper and the processes it runs."""

"""What every layer with I/O needs: the clock, waking tasks, and durable files."""

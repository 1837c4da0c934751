"""What the page shows, as plain data in its final words. These do no I/O."""

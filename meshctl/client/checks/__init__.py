"""What `doctor` checks. Nothing here writes."""

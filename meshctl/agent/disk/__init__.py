"""The member's data directory."""

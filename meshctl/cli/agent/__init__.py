"""`agent`: running a member, stopping it, and its systemd units."""

"""Arguments, rendering and wiring."""

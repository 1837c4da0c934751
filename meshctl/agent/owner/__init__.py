"""The machine's owner: the claim, the member's own latch, and yielding."""

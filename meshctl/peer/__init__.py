"""What members and clients say to a member, and the channel that carries it."""

"""Where a unit's replica is best placed: the filter, the score's terms, and the best member."""

"""The leader's view: the document, and the books, units and member table that are derived from it."""

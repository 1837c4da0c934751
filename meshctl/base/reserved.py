"""Names in a state directory that are not the program's."""

CHECKPOINT = ".meshctl-memory"

"""The typed API that the CLI and users' scripts share."""

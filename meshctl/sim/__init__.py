"""`meshctl sim`: plays a scenario through the real scheduler, with members that are only figures."""

"""Standby copies: the holder's side of a sync, the standby's, and the copies that a standby has."""

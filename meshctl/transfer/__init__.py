"""Copying a state directory between members."""

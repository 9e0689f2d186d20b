"""Targets with known answers."""

"""Telling a wrong run from a right one."""

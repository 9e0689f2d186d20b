"""Runs kept on disk, in the format that docs/storage.md describes."""

"""The release, which a stored run records."""

__version__ = "0.1.0"

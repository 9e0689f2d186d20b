"""Columns, tables and designs, in memory or too large for it, and the families of a response."""

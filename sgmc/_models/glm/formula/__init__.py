"""Formulas. formulaic expands and codes the terms; this package computes their factors."""

from .encoding import Encoding, tabulate

__all__ = ["Encoding", "tabulate"]

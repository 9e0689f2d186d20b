"""Formulas. formulaic expands and codes the terms; this package computes their factors."""

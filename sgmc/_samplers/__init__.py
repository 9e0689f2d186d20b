"""A file for each sampler: its settings, its dynamics, how it adapts, and its remedies."""

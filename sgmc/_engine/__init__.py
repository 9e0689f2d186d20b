"""Carrying out a plan: the loops' coefficients, the Metropolis rule, the driver and backends."""

"""The record of a run, and the tuning that fills in what the caller left as None."""

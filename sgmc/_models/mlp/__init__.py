"""`MLP`: a dense network with a prior on its weights."""

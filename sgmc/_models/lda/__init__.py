"""`LDA`: word counts, and the density of their topics."""

"""What a run hands back, and what can be made of it."""

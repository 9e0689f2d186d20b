"""Reading columns, tables and matrices as people keep them, in memory or too large for it."""

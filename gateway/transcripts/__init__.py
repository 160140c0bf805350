"""The append-only log of each session, and the stores that hold it."""

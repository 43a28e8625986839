"""Plan, identity, store and scheduling. Knows nothing of ECGs."""

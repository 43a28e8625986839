"""Plans, runs and records studies."""

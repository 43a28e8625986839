"""From what a researcher declares to steps, and from their results to tables."""

"""What every kind of study builds, and the one runner of it."""

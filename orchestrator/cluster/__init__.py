"""Everything that talks to Ray. It moves work about and never changes a result."""

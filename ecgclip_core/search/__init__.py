"""The space of a search, and which of its settings mattered."""

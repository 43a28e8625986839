"""The kinds of study. Each has a declaration, a graph of steps, its tables and its prose."""

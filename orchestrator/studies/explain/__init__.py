"""A classifier of sheets, and reports that explain it."""

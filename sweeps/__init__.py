"""What a user runs: studies, presets and the command line."""

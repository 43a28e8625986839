"""What a user runs: studies, presets and the command line. A study file imports what it needs from `sweeps.api`."""

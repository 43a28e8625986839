"""The only code that knows MLflow's keys."""

"""One file for each way of reaching a language model."""

"""From a study's record to a model card, a web page, tables and figures."""

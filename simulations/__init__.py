"""What users run: the command line, the demo and tables of trials."""

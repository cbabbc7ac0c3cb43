"""What is done by reading a log again: rebuilds, fixtures, drift checks and imports."""

"""Reading and importing logs."""

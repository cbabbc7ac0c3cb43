"""Each session's goal, plan, notes and identifiers, and which of its events are hot."""

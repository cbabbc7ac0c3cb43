"""The forms of message that providers use."""

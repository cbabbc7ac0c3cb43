"""What an event says. This is the only package that interprets wording, and `event.Reading` is its entrance."""

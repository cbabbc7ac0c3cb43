"""The built-in prompts. A change of wording gets a new file, since recorded answers are keyed by the text."""

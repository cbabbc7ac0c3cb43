"""The built-in prompts. Recorded answers are not keyed by them, so a change of wording costs no call."""

"""Reading words, sentences and dates, once for all projections."""

"""Statistics, gates, comparison and the doctor. Everything here only reads."""

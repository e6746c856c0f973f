"""From an eval file and its dataset to a plan."""

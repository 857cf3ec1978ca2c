"""Data sets, their splits and their preprocessing."""

UNKNOWN = -1  # The label of a finding that was not judged.

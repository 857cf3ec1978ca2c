"""Data sets, their splits and their preprocessing."""

UNKNOWN = -1  # The label of a finding that was not judged.
DEFAULT_BACKBONE = "xrv:densenet121-res224-all"  # What turns images into rows.

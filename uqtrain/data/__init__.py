"""Data sets, their splits and their preprocessing."""

UNKNOWN = -1  # The label of a finding that was not judged.
DEFAULT_BACKBONE = "xrv:densenet121-res224-all"  # What turns images into rows.
# The revision of the rules by which cells become features and labels. A sweep keeps the one that began it. By 1, dates,
# names and rare values are categories, numbers in a column of objects are text, and only one mark separates findings.
READING = 2

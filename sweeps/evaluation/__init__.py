"""Figures that are computed from a sweep's stored records, with their uncertainty. Nothing here chooses."""

"""Predictions that were made elsewhere, as a sweep's folder; and a sweep's predictions in that same form."""

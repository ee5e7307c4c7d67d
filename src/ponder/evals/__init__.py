"""Measuring agents on cases with known answers."""

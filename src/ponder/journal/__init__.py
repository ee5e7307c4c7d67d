"""The journal: the record of everything that a run did. docs/journal.md describes its format.

This package alone knows the kinds of records, their keys and their stored form.
"""

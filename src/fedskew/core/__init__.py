"""Errors, random streams, label encoding, exact counts and dealing."""

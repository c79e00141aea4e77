"""Wiring that more than one daemon needs."""

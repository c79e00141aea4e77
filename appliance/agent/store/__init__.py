"""Threads, their history and their events, in one SQLite file that several processes may share."""

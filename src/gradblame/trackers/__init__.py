"""Trackers that several kinds of fault, or several commands, share."""

"""The trackers of `gradblame record`. They run in the program's own processes; `recorder.py` puts them together."""

"""The ways in: command line, Python, pytest and IPython."""

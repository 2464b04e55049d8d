"""From a position in running code to the user's statements and names. Imports no torch."""

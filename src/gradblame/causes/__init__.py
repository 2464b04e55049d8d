"""What the rules find, as frozen data. Imports no torch."""

"""From a cause to the words of its finding. Imports no torch."""

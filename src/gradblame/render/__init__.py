"""Reports as text and as pages. Imports no torch."""

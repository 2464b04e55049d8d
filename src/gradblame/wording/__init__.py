"""What the kinds share to turn a cause into a finding. Imports no torch."""

"""The evidence for hidden-write."""

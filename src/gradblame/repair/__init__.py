"""`gradblame fix`: from remedies to source edits, each tried in a run of its own before it is offered."""

"""The hooks on PyTorch. They turn what the program does into events, for whichever trackers were chosen."""

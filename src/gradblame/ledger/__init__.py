"""The record of a training: its passes, updates and steps, and one account of each weight. It keeps no tensor."""

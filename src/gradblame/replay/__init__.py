"""`gradblame check`: records the PyTorch calls of a real step, and replays them on copies.

`taping` records the calls, and `playing` runs them again. Just before each update, `audit` first makes sure that a
replay gives the real loss and gradients. Then `stops` replays once for each stop-gradient with that one lifted, and
`terms` once for each term of the loss.

Only calls on values that depend on a weight are recorded. Everything else, such as data, random noise, indices and the
outputs of frozen networks, is kept as a constant. So is any value from before the last update.
"""

"""The one way in which `fix`, `record` and `diff` run a program: seeded, in the sandbox, and stopped early.

runner.py    in gradblame's own process: asks for a run, decides when it is over, and collects the results
worker.py    a helper process, which forks a supervisor for each run. That forks the program and traces it
prelude.py   the first thing that each Python process of the run imports
task.py      the base of what then runs in each process that imports torch
"""

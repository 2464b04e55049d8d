"""Runs a script as Python would, or any command, and watches its processes. Imports no torch before they do.

The program and all that it starts are a `Job`. Each Python process of it that imports torch becomes a `Member`, and
runs the job's task. Members post their status and results on a `Board`, where gradblame's own process reads them.
"""

# Environment variables that a job's processes inherit: the job's folder, and its `Plan` as JSON.
FOLDER_VARIABLE, PLAN_VARIABLE = "GRADBLAME_JOB", "GRADBLAME_PLAN"
# A module that each process imports before its program starts.
PRELUDE_VARIABLE = "GRADBLAME_PRELUDE"
# In a rerun: the path of a file that exists only inside the sandbox, or else `UNCONFINED`.
SANDBOX_VARIABLE, UNCONFINED = "GRADBLAME_SANDBOX", "off"
# A folder in the job's. Each Python process that will join when it imports torch puts a file there, named by its pid.
ARRIVALS = "arrivals"

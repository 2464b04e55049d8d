"""Runs a script as Python would, or any command, and watches its processes. Imports no torch before they do."""

# What the processes of a job inherit: the job's folder, and its `Plan` as JSON.
FOLDER_VARIABLE, PLAN_VARIABLE = "GRADBLAME_JOB", "GRADBLAME_PLAN"
# A module that each process imports before its program starts.
PRELUDE_VARIABLE = "GRADBLAME_PRELUDE"
# In a rerun: the path of a file that exists only inside the sandbox, or else `UNCONFINED`.
SANDBOX_VARIABLE, UNCONFINED = "GRADBLAME_SANDBOX", "off"
# In the job's folder: an empty file for each Python process that is ready to join, named after its id.
ARRIVALS = "arrivals"

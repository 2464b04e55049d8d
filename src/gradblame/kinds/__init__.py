"""One folder for each kind of fault in `report.kinds`. It holds those of these parts that the kind needs:

evidence     trackers that record facts, and judge nothing
rules        trackers that read the watch and yield causes. `RULES` lists them
words        the causes, as frozen data, and the finding that each one becomes
KIND.md      the lesson that `gradblame explain KIND` shows
"""

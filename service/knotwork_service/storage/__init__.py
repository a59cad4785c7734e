"""Models, names, data sets and jobs on disk. The disk is the truth, so any number of processes agree."""

"""`promptcl compare`: two sets of runs are selected, paired by stream and seed, and tested."""

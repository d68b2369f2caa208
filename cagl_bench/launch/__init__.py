"""Planning a sweep and running it, locally or on Slurm."""

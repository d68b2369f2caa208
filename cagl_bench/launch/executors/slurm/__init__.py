"""Running a sweep on Slurm, through submitit."""

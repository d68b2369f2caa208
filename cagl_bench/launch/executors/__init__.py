"""The places where runs train: this process, local workers, or Slurm."""

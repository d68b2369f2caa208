"""Optional ways to take the same steps faster: CUDA graphs and oneDNN."""

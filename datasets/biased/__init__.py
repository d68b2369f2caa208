"""What the biased data sets share: their source images, and the giving of contexts to classes."""

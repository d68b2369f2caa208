"""Trained models outside their runs: loading them, predicting picture files, and exporting."""

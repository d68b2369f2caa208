"""What is kept on disk: specs and their identity, run folders, plans and exports."""

"""The command lines: flags, printing and exit codes. Nothing below this layer sees a Namespace."""

"""Arguments, console output and exit status: the only place that prints or exits."""

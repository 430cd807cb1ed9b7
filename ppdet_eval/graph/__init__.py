"""A network as a graph of operators: from Paddle's files, or by tracing a layer."""

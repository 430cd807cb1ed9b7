"""The jobs, each as a short list of steps: `test`, `watch`, `score`, `infer` and `check`."""

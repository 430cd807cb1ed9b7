"""A stand-in for PaddleDetection, which logs each process that imports it."""

import os

os.write(1, b"Libraries print as they please.\n")
with open("processes.log", "a") as log:
    print(os.getpid(), file=log)

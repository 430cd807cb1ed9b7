"""One module for each label format. `formats.py` lists them, and says how to add one."""

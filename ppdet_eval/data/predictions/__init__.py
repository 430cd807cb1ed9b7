"""One module for each format of saved predictions. `formats.py` chooses among them."""

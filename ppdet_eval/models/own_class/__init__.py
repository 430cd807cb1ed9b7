"""A user's own model: a class that `model.factory` names, or an object in hand."""

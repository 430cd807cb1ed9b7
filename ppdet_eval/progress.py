"""How a running job tells its caller what it is doing."""


class Progress:
    """Silent. The command line's subclass draws a bar."""

    def begin(self, task: str, total: int, unit: str = "image") -> None:
        """`total` steps of `task` are about to start."""

    def advance(self, steps: int = 1) -> None:
        """That many more are done."""

    def say(self, message: str) -> None:
        """Something that should not wait for the results."""

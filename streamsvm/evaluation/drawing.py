"""What all the pictures share."""

BLUE, ORANGE, GREY = "#1f6fb2", "#e8590c", "#868e96"


def literal(text: object, width: int = 40) -> str:
    """On one line, and cut short. matplotlib would read what lies between dollar signs as a formula."""
    line = " ".join(str(text).split())
    line = f" {line}" if line.startswith("_") else line  # or a legend would leave it out
    return (line if len(line) <= width else line[: width - 1] + "…").replace("$", r"\$")

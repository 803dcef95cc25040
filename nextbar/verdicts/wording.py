"""A verdict's sentence gives its answer and its cautions in plain words, and then its statistics."""

STATISTICS = " Statistics: "


def with_caution(sentence: str, *cautions: str) -> str:
    """The sentence, with the cautions at the end of its plain words."""
    words, heading, statistics = sentence.partition(STATISTICS)
    return " ".join(filter(None, [words, *cautions])) + heading + statistics

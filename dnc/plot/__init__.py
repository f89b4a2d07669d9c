"""Pictures of training, and of the inside of a memory.

Each function returns a matplotlib Figure, which a notebook shows and `figure.savefig` writes.
None touches pyplot's global state. Time runs along the horizontal axis.

To draw into a figure of your own, pass `ax`. A picture of several panels takes a list with an Axes
for each, or one Axes, whose place the panels then share.
"""

from dnc.plot._comparison import comparison
from dnc.plot._curves import accuracy_by_length, learning_curves
from dnc.plot._graphs import edges_read, route
from dnc.plot._memory import contents, link, memory
from dnc.plot._sequence import sequence
from dnc.plot._stories import reading, sentences

__all__ = [
    "accuracy_by_length",
    "comparison",
    "contents",
    "edges_read",
    "learning_curves",
    "link",
    "memory",
    "reading",
    "route",
    "sentences",
    "sequence",
]

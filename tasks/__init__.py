"""Training data, in NumPy. Any class that meets `Task` trains like those here."""

from dnc.tasks._arrays import ArrayFile, Arrays
from dnc.tasks._babi import Babi
from dnc.tasks._base import BaseTask, Batch, Task
from dnc.tasks._copy import Copy
from dnc.tasks._inference import Inference
from dnc.tasks._ngrams import NGrams
from dnc.tasks._recall import AssociativeRecall
from dnc.tasks._repeat_copy import RepeatCopy
from dnc.tasks._shortest_path import ShortestPath
from dnc.tasks._sort import PrioritySort
from dnc.tasks._table import Table
from dnc.tasks._text import Text
from dnc.tasks._traversal import Traversal

__all__ = [
    "TASKS",
    "ArrayFile",
    "Arrays",
    "AssociativeRecall",
    "Babi",
    "BaseTask",
    "Batch",
    "Copy",
    "Inference",
    "NGrams",
    "PrioritySort",
    "RepeatCopy",
    "ShortestPath",
    "Table",
    "Task",
    "Text",
    "Traversal",
]

# The tasks of the command line. Each is a dataclass, and its fields become flags.
TASKS: dict[str, type] = {
    "copy": Copy,
    "repeat_copy": RepeatCopy,
    "associative_recall": AssociativeRecall,
    "ngrams": NGrams,
    "priority_sort": PrioritySort,
    "babi": Babi,
    "traversal": Traversal,
    "shortest_path": ShortestPath,
    "inference": Inference,
    "arrays": ArrayFile,
    "table": Table,
    "text": Text,
}

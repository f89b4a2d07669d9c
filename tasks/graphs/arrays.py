"""Many small directed graphs as padded arrays, so that a batch of them is drawn in a few calls."""

from typing import NamedTuple

import numpy as np

# The padding. As an index it is the last entry, so arrays over nodes or names have an extra one.
NOTHING = -1
OUT_OF_REACH = 10_000  # more moves than any path has, and twice this fits in 16 bits


class Graphs(NamedTuple):
    """Graphs, with the labels that their episodes give them.

    Attributes:
        edges: Shape [graphs, edges, 3], in the order shown: the numbers of a source, a name and a
            target. Rows of `NOTHING` follow a graph's last edge.
        node_labels: Shape [graphs, nodes + 1], ending in `NOTHING`.
        edge_labels: Shape [graphs, names + 1], ending in `NOTHING`.
    """

    edges: np.ndarray
    node_labels: np.ndarray
    edge_labels: np.ndarray

    def triples(self, edges: np.ndarray) -> np.ndarray:
        """Returns the labels of some edges of each graph."""
        labels = self.node_labels, self.edge_labels, self.node_labels
        return np.stack(list(map(gather, labels, edges.transpose(2, 0, 1))), -1)


def gather(arrays: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Returns `arrays[i, indices[i]]` for each i."""
    return arrays[np.arange(len(arrays)).reshape(-1, *[1] * (indices.ndim - 1)), indices]


def pick(rng: np.random.Generator, allowed: np.ndarray) -> np.ndarray:
    """Returns the index of a random true entry along the last axis, or `NOTHING` if it has none."""
    counts = allowed.cumsum(-1, np.int32)
    totals = counts[..., -1:]
    chosen = (counts > rng.integers(np.maximum(totals, 1), dtype=np.int32)).argmax(-1)
    return np.where(totals[..., 0] > 0, chosen, NOTHING)


def random_labels(rng: np.random.Generator, graphs: int, count: int, below: int) -> np.ndarray:
    """Returns so many distinct labels for each graph, and then `NOTHING`."""
    labels = np.full((graphs, count + 1), NOTHING)
    labels[:, :count] = rng.permuted(np.tile(np.arange(below), (graphs, 1)), axis=1)[:, :count]
    return labels


def nearest_edges(
    rng: np.random.Generator, exists: np.ndarray, degrees: np.ndarray, names: np.ndarray, most: int
) -> np.ndarray:
    """Returns edges from each of some random points in a square to its nearest neighbours.

    Args:
        rng: The source of the points and of the edges' names.
        exists: Whether a graph has each node, [graphs, nodes].
        degrees: How many edges leave each node, [graphs, nodes].
        names: Whether a graph may use each name, [graphs, names]. A node uses none twice.
        most: The rows to return for each node, of which any past its degree are `NOTHING`.
    """
    graphs, nodes = degrees.shape
    x, y = rng.random((2, graphs, nodes, 1))
    apart = (x - x.swapaxes(1, 2)) ** 2 + (y - y.swapaxes(1, 2)) ** 2
    targets = np.where(exists[:, None], apart, np.inf).argsort()[..., 1 : most + 1]
    draws = rng.random((graphs, nodes, names.shape[1]))
    chosen = np.where(names[:, None], draws, np.inf).argsort()[..., :most]
    edges = np.stack(np.broadcast_arrays(np.arange(nodes)[:, None], chosen, targets), -1)
    edges[np.arange(most) >= degrees[..., None]] = NOTHING
    return edges.reshape(graphs, -1, 3)


def redirected(
    rng: np.random.Generator, edges: np.ndarray, targets: np.ndarray, chance: float
) -> np.ndarray:
    """Returns the edges, each of which has its new target with some chance."""
    changes = (rng.random(targets.shape) < chance) & (edges[..., 0] != NOTHING)
    return np.dstack([edges[..., :2], np.where(changes, targets, edges[..., 2])])


def shuffled(rng: np.random.Generator, edges: np.ndarray) -> np.ndarray:
    """Returns each graph's edges in a random order, with the rows of `NOTHING` last."""
    return gather(edges, (rng.random(edges.shape[:2]) + (edges[..., 0] == NOTHING)).argsort())


def random_walks(
    rng: np.random.Generator, graphs: Graphs, lengths: np.ndarray, most: int
) -> np.ndarray:
    """Returns the edges, [graphs, most, 3], of walks that avoid any dead end.

    Steps past a walk's length are `NOTHING`, as are all steps where a graph has no walk so long.
    """
    sources, _, targets = graphs.edges.transpose(2, 0, 1)
    rows = np.arange(len(sources))
    # Entry k has the nodes from which a walk can take k steps.
    can_walk = np.zeros((lengths.max() + 1, *graphs.node_labels.shape), bool)
    can_walk[0, :, :NOTHING] = True
    for steps in range(lengths.max()):
        graph, edge = gather(can_walk[steps], targets).nonzero()
        can_walk[steps + 1, graph, sources[graph, edge]] = True
    nodes = pick(rng, can_walk[lengths, rows])
    walks = np.full((len(rows), most, 3), NOTHING)
    for step in range(lengths.max()):
        can_finish = gather(can_walk[np.maximum(lengths - step - 1, 0), rows], targets)
        chosen = pick(rng, (sources == nodes[:, None]) & can_finish)
        walking = (chosen != NOTHING) & (step < lengths)
        walks[walking, step] = graphs.edges[rows, chosen][walking]
        nodes = walks[:, step, 2]
    return walks


def distances(edges: np.ndarray, nodes: int) -> np.ndarray:
    """Returns the fewest moves from each node to each other, [graphs, nodes + 1, nodes + 1]."""
    moves = np.full((len(edges), nodes + 1, nodes + 1), OUT_OF_REACH, np.int16)
    moves[np.arange(len(edges))[:, None], edges[..., 0], edges[..., 2]] = 1
    moves[:, range(nodes), range(nodes)] = 0
    moves[:, NOTHING, NOTHING] = OUT_OF_REACH
    for via in range(nodes):  # Floyd and Warshall's algorithm
        np.minimum(moves, moves[:, :, via, None] + moves[:, None, via], out=moves)
    return moves

"""Reading word counts, from one matrix or from a stream of them."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import numpy as np

from sgmc._core import Array
from sgmc._core.device import host_values
from sgmc._core.validation import listing, require_memory
from sgmc._data.chunked import is_large, wrap
from sgmc._data.design import is_sparse
from sgmc._data.matrices import read_design
from sgmc._data.tables import named_columns

# The Gibbs step counts a document's tokens in float32.
LONGEST = 2**24
# Words are numbered in 32 bits.
WIDEST = 2**31 - 1


class Corpus(NamedTuple):
    """The parts of a CSR matrix, each document's number of tokens, and any column names."""

    indptr: Array
    words: Array
    counts: Array
    lengths: Array
    width: int
    names: Sequence[str] | None = None

    def take(self, rows: Array) -> "Corpus":
        sizes = self.indptr[rows + 1] - self.indptr[rows]
        indptr = np.append(0, np.cumsum(sizes))
        at = np.repeat(self.indptr[rows] - indptr[:-1], sizes) + np.arange(indptr[-1])
        return Corpus(indptr, self.words[at], self.counts[at], self.lengths[rows], self.width)

    def documents(self) -> Array:
        """The document of each entry."""
        return np.repeat(np.arange(len(self.lengths)), np.diff(self.indptr))

    def halves(self, rng: "np.random.Generator") -> tuple["Corpus", "Corpus"]:
        """Split each document's tokens at random. The second half gets any odd one."""
        entries = np.repeat(np.arange(len(self.counts)), self.counts)
        documents = self.documents()[entries]
        entries = entries[np.lexsort((rng.random(len(entries)), documents))]
        middles = np.cumsum(self.lengths) - (self.lengths + 1) // 2
        early = entries[np.arange(len(entries)) < middles[documents]]
        first = np.bincount(early, minlength=len(self.counts))
        return self._recounted(first), self._recounted(self.counts - first)

    def log_likelihood(self, topics: Array, shares: Array) -> Array:
        """Of each document, given its topic shares."""
        documents = self.documents()
        probabilities = np.einsum("ik,ik->i", shares[documents], topics.T[self.words])
        return np.bincount(documents, self.counts * np.log(probabilities), len(shares))

    def _recounted(self, counts: Array) -> "Corpus":
        lengths = np.bincount(self.documents(), counts, len(self.lengths))
        return self._replace(counts=counts, lengths=lengths.astype(np.int64))


def read_corpus(data: object, label: str, width: int | None, names: Sequence[str] | None) -> Corpus:
    """A stream is read once, into temporary files, so that it is never in memory as a whole.

    A large array on disk or on a cluster is read as a stream of its blocks.
    """
    if not _is_stream(data):
        return _read_matrix(data, label, width, names)
    sizes, lengths = [np.zeros(1, np.int64)], []
    with ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile()) for _ in range(2)]
        for part in read_parts(data, label, width, names):
            files[0].write(part.words.data)
            files[1].write(part.counts.data)
            sizes.append(np.diff(part.indptr))
            lengths.append(part.lengths)
        indptr = np.cumsum(np.concatenate(sizes))
        # A mapping outlives its file, and an empty file cannot have one.
        words, counts = (
            np.memmap(file, np.int32, "r") if indptr[-1] else part.words for file in files
        )
    return Corpus(indptr, words, counts, np.concatenate(lengths), part.width, part.names)


def read_parts(
    data: Any, label: str, width: int | None, names: Sequence[str] | None
) -> Iterator[Corpus]:
    """Each matrix of a stream, or the only one. Named columns are put in the order of `names`."""
    if not _is_stream(data):
        yield _read_matrix(data, label, width, names)
        return
    part = None
    if is_large(data):
        whole, size = wrap(data), max(1, 2**20 // data.shape[-1])
        data = (np.array(whole[first : first + size]) for first in range(0, data.shape[0], size))
    for place, matrix in enumerate(data):
        _refuse_pairs(matrix, label)
        part = _read_matrix(matrix, f"Matrix {place} of {label}", width, names)
        width, names = part.width, names or part.names
        yield part
    if part is None:
        raise ValueError(f"{label} is empty. An iterator can be read only once: was it used up?")


def _is_stream(data: object) -> bool:
    if isinstance(data, list | tuple):
        return not data or len(getattr(data[0], "shape", ())) == 2
    if hasattr(data, "shape"):
        return is_large(data)
    return isinstance(data, Iterable) and not isinstance(data, Mapping | str)


def _read_matrix(data: Any, label: str, width: int | None, names: Sequence[str] | None) -> Corpus:
    from scipy import sparse

    data = host_values(data)
    if hasattr(data, "to_numpy") and len(data.shape) == 1:
        _as_array(data, label)  # a series of texts gets its own message
    elif not is_sparse(data) and named_columns(data) is None:
        data = data if np.ma.isMA(data) else _as_array(data, label)
    if getattr(data, "ndim", 2) == 1:
        data = data.reshape(1, -1) if is_sparse(data) else np.asanyarray(data)[None]
    _check_size(data, label)
    matrix, columns = read_design(data, label)
    matrix = sparse.csr_array(matrix)
    if columns and names and list(names) != columns:
        matrix, columns = _by_name(matrix, columns, names, label)
    if width is not None and matrix.shape[1] != width:
        raise ValueError(
            f"{label} has {matrix.shape[1]:,} columns, but the vocabulary has {width:,} words. "
            "Count all documents with one vocabulary: transform, and not fit_transform, new ones."
        )
    values = matrix.data
    wrong = ~((values >= 0) & (values <= LONGEST) & (values == np.floor(values)))
    if wrong.any():
        at = int(wrong.argmax())
        row, column = np.searchsorted(matrix.indptr, at, "right") - 1, matrix.indices[at]
        raise ValueError(
            f"{label} must hold counts, whole numbers from 0 to {LONGEST:,}, but has "
            f"{values[at]:g} in row {row}, column {repr(columns[column]) if columns else column} "
            f"({wrong.sum():,} such in all). Use raw counts, as from CountVectorizer, not tf-idf."
        )
    lengths = matrix.sum(axis=1, dtype=float).astype(np.int64)
    if lengths.max(initial=0) > LONGEST:
        raise ValueError(f"Row {lengths.argmax()} of {label} has over {LONGEST:,} words. Split it.")
    words, counts = matrix.indices.astype(np.int32), values.astype(np.int32)
    return Corpus(matrix.indptr.astype(np.int64), words, counts, lengths, matrix.shape[1], columns)


def _check_size(data: object, label: str) -> None:
    """A sparse or broadcast matrix may be far larger than the memory that it takes."""
    if len(shape := getattr(data, "shape", ())) != 2:
        return
    documents, width = map(int, shape)
    if width > WIDEST:
        raise ValueError(f"{label} has {width:,} columns, and the limit is {WIDEST:,} words.")
    require_memory(
        32 * documents + (0 if is_sparse(data) else 4 * documents * width),
        f"Reading the {documents:,} documents by {width:,} words of {label}",
        "Leave out empty documents, and give a sparse matrix or a stream of smaller ones.",
    )


def _as_array(data: Any, label: str) -> Array:
    _refuse_pairs(data[0] if isinstance(data, list | tuple) and data else data, label)
    array, first = None, data
    with suppress(ValueError):
        array = np.array(data) if is_large(data) else np.asarray(data)
        first = array.flat[0] if array.size else None
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(first, str):
        raise TypeError(f"{label} holds text. Count its words first, as with CountVectorizer.")
    if array is None:
        raise ValueError(f"The rows of {label} differ in length. Give a column a word.")
    return array


def _refuse_pairs(document: object, label: str) -> None:
    """Gensim's form of a document would pass for a matrix of two words."""
    first = document[0] if isinstance(document, list) and document else None
    if isinstance(first, tuple) and len(first) == 2:
        raise TypeError(
            f"{label} holds lists of (word, count) pairs. Give a row for each document and a "
            "column for each word, as from gensim.matutils.corpus2csc(corpus).T."
        )


def _by_name(matrix: Any, columns: list[str], names: Sequence[str], label: str) -> tuple[Any, Any]:
    places = {name: place for place, name in enumerate(columns)}
    if set(places) == set(names) and len(places) == len(names):
        return matrix[:, [places[name] for name in names]].sorted_indices(), names
    # Columns that pandas merely numbered are not words.
    if columns == list(map(str, range(len(columns)))):
        return matrix, None
    unseen, absent = sorted(set(places) - set(names)), sorted(set(names) - set(places))
    fault = f"has the unknown word {listing(unseen)}" if unseen else f"lacks {listing(absent)}"
    raise ValueError(
        f"{label} {fault}. Its columns must be the words of the vocabulary: with pandas, use "
        ".reindex(columns=vocabulary, fill_value=0)."
    )

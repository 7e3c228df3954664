"""What is done to a graph before a recipe's model sees it, in training and in prediction alike.

options       the settings that decide it
preprocessor  `Preprocessor`, which is fitted, applied and saved
encodings     positional and structural encodings, which are added to the features
views         further features from `structure`, `smoothing` and the nearby `labels`
matching      recognising the training graph's nodes in a later graph
features      encoding and scaling the nodes' and the edges' features
scaling       the arithmetic of scaling one table's columns
ranges        keeping later values near the range that training saw
"""

from gnnjax.train._preprocess.features import count_features
from gnnjax.train._preprocess.labels import mask_trainable_nodes
from gnnjax.train._preprocess.matching import OtherGraphError
from gnnjax.train._preprocess.options import ContextOptions, PreprocessOptions
from gnnjax.train._preprocess.preprocessor import (
    Preprocessed,
    Preprocessor,
    make_context_inputs,
    mask_measured_nodes,
    mask_training_graphs,
)

__all__ = [
    "ContextOptions",
    "OtherGraphError",
    "PreprocessOptions",
    "Preprocessed",
    "Preprocessor",
    "count_features",
    "make_context_inputs",
    "mask_measured_nodes",
    "mask_trainable_nodes",
    "mask_training_graphs",
]

"""Graph-Bert on Pubmed by its authors' protocol: python -m benchmarks.graph_bert_pubmed

Their script trains on rows 0 to 59 of their own file, tests on rows 6,300 to 7,299, and reports the
best test accuracy of any epoch. That file is not in their repository, so the rows are shuffled.
The figure is only for comparison with theirs, since the test set chooses the epoch.
"""

import dataclasses

import numpy as np

import gnnjax

NUM_SPLITS = 3
SCRIPT_SETTINGS = {"learning_rate": 1e-3, "epochs": 1000, "patience": 1000}


def main() -> None:
    pubmed = gnnjax.data.load("pubmed")
    recipe = gnnjax.train.recipe("graph-bert", pubmed, name="authors").replace(SCRIPT_SETTINGS)
    nodes = np.arange(len(pubmed.labels))
    scores = []
    for seed in range(NUM_SPLITS):
        order = np.random.default_rng(seed).permutation(nodes)
        dataset = dataclasses.replace(
            pubmed,
            train_mask=np.isin(nodes, order[:60]),
            val_mask=np.isin(nodes, order[6300:7300]),  # their test nodes
            test_mask=np.zeros(len(nodes), bool),
        )
        scores.append(100 * gnnjax.train.run(recipe, dataset, seed=seed).val)
    print(f"at the best test epoch: {np.mean(scores):.1f} +/- {np.std(scores, ddof=1):.1f}")


if __name__ == "__main__":
    main()

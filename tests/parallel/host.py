"""One process of test_hosts.py: python -m tests.parallel.host INDEX PORT FOLDER [die]"""

import json
import os
import signal
import sys

import jax

import gnnjax
from gnnjax.train._engine import Checkpoint, loop

DATA = gnnjax.data.generate(num_nodes=61, num_features=4)
WHOLE = gnnjax.train.Recipe("gat", epochs=12, learning_rate=0.02, settings={"heads": 1})
SAMPLED = WHOLE.replace({"hidden": [], "epochs": 2, "batch_size": 4, "fanout": [99]})


def main(index, port, folder, die=None):
    jax.config.update("jax_disable_most_optimizations", True)
    jax.distributed.initialize(
        f"127.0.0.1:{port}",
        num_processes=2,
        process_id=int(index),
        cluster_detection_method="deactivate",
        coordinator_bind_address=f"127.0.0.1:{port}",
        heartbeat_timeout_seconds=10,
    )
    epochs = []

    def save_and_perhaps_die(self, state, history):
        epochs.append(int(state.epoch))
        self.save(state, history)
        if die and index == "1" and epochs[-1] == 5:
            os.kill(os.getpid(), signal.SIGKILL)

    loop._SECONDS_PER_CALL = 0
    Checkpoint.save_if_due = save_and_perhaps_die
    options = {"mesh": jax.make_mesh((2,), ("devices",)), "progress": False}
    runs = [
        gnnjax.train.run(WHOLE, DATA, out=folder, **options),
        gnnjax.train.run(SAMPLED, DATA, **options),
    ]
    figures = [[*run.fit.history["train_loss"].tolist(), run.test] for run in runs]
    print(json.dumps({"epochs": epochs, "figures": figures}))


if __name__ == "__main__":
    main(*sys.argv[1:])

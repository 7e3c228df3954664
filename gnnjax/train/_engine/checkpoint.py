"""The state of an unfinished run, in one file.

The file holds `_MAGIC`, then the SHA-256 of the rest, and then safetensors. Those hold the state
under "state/", the job's digest and patience under "job/", and the history under its own names.
"""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from gnnjax._files import PathLike, check_writable, locked, replacing
from gnnjax.train._engine.hashing import digest
from gnnjax.train._engine.steps import TrainState
from gnnjax.train._engine.tensors import decode_arrays, encode_arrays, is_prng_key, to_numpy

History = dict[str, np.ndarray]

_MAGIC = b"gnnjax checkpoint 2\n"
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_SECONDS_BETWEEN_SAVES = 10.0


class Checkpoint:
    """A file from which one job, and no other, can resume.

    Args:
        path: The file.
        identity: The digest of the job's data and hyperparameters.
        covers_program: Also require the same compiled program and first state, and so the same
            code of the user's: the model and its initializers, the loss and the optimizer.
    """

    def __init__(self, path: PathLike, identity: bytes, covers_program: bool = True) -> None:
        self.path = Path(path)
        self._identity = identity
        self._covers_program = covers_program
        self._last_save = time.monotonic()
        self._job_arrays: dict[str, np.ndarray] = {}

    def resume(
        self,
        fresh: TrainState,
        lower: Callable[[], jax.stages.Lowered],
        epochs: int,
        patience: int | None,
    ) -> tuple[TrainState, History]:
        """Returns the file's state and history, or the `fresh` state if there is no file yet.

        `lower` gives the job's program. Call this before `save`.
        """
        program = None
        if self._covers_program:
            # Some hyperparameters show only in the first state, such as an injected learning rate.
            program = (lower().as_text(), fresh)
        job_digest = digest((self._identity, program))
        max_wait = patience or np.inf
        self._job_arrays = {
            "job/digest": np.frombuffer(job_digest, np.uint8),
            "job/patience": np.array(max_wait),
        }
        check_writable(self.path)
        if not self.path.exists():
            return fresh, {}

        arrays = self._read_arrays()
        saved_digest = arrays.pop("job/digest").tobytes()
        saved_patience = arrays.pop("job/patience")
        leaves = [arrays.pop(name) for name in sorted(arrays) if name.startswith("state/")]
        if saved_digest != job_digest or not _match_state(leaves, fresh):
            raise ValueError(
                f"{self.path} belongs to a fit with another model, task, optimizer, seed or "
                "data, or on other hardware or JAX; remove it or choose another path"
            )
        state = _restore_state(leaves, fresh)
        if state.epoch > epochs or max_wait < min(float(saved_patience), int(state.epoch)):
            raise ValueError(
                f"{self.path} has run {state.epoch} epochs, and this fit could stop earlier; "
                "raise epochs and patience to what they were, or choose another path"
            )
        return state, dict(sorted(arrays.items()))

    def save_if_due(self, state: TrainState, history: History) -> None:
        """Saves the state, unless the last save was only a few seconds ago."""
        if time.monotonic() - self._last_save >= _SECONDS_BETWEEN_SAVES:
            self.save(state, history)

    def save(self, state: TrainState, history: History) -> None:
        """Replaces the file atomically. Of several processes, only the first writes."""
        if jax.process_index() == 0:
            leaves = jax.tree.leaves(state)
            arrays = {f"state/{index:08}": to_numpy(leaf) for index, leaf in enumerate(leaves)}
            body = encode_arrays(arrays | history | self._job_arrays)
            with locked(self.path.parent), replacing(self.path) as file:
                file.writelines([_MAGIC, hashlib.sha256(body).digest(), body])
        self._last_save = time.monotonic()

    def _read_arrays(self) -> dict[str, np.ndarray]:
        """Reads the file's arrays, after checking that it is a checkpoint and is undamaged."""
        content = self.path.read_bytes()
        if not content.startswith(_MAGIC):
            raise ValueError(
                f"{self.path} is not a checkpoint of this version; choose another path"
            )
        content = content.removeprefix(_MAGIC)
        checksum = content[:_CHECKSUM_BYTES]
        body = content[_CHECKSUM_BYTES:]
        if hashlib.sha256(body).digest() != checksum:
            raise ValueError(f"{self.path} is damaged; remove it to train from the start")
        return decode_arrays(body)


def _match_state(arrays: list[np.ndarray], state: TrainState) -> bool:
    """Tells whether saved arrays have the shapes and dtypes of a state's leaves."""
    expected = map(to_numpy, jax.tree.leaves(state))
    return [(x.shape, x.dtype) for x in arrays] == [(x.shape, x.dtype) for x in expected]


def _restore_state(arrays: list[np.ndarray], template: TrainState) -> TrainState:
    """Builds a state with the structure of `template` from saved arrays, one for each leaf."""
    leaves, structure = jax.tree.flatten(template)
    restored = [
        jax.random.wrap_key_data(jnp.asarray(array)) if is_prng_key(leaf) else array
        for array, leaf in zip(arrays, leaves, strict=True)
    ]
    return jax.tree.unflatten(structure, restored)

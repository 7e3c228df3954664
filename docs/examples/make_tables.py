"""Writes the made-up CSV files that the manual's guides read, into the current folder."""

import csv

import numpy as np

CIRCLE_SIZE = 10


def write(name: str, columns: dict[str, np.ndarray]) -> None:
    """Writes a table, given as its columns by name."""
    with open(name, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))


def write_month(month: str, num_customers: int, seed: int, with_labels: bool) -> None:
    """Writes a phone company's customers and their calls. Friends tend to leave together."""
    rng = np.random.default_rng(seed)
    ids = np.array([f"c{number}" for number in range(num_customers)])
    circle = np.arange(num_customers) // CIRCLE_SIZE
    is_unhappy = (rng.random(num_customers // CIRCLE_SIZE) < 0.35)[circle]
    plan = rng.choice(["prepaid", "monthly", "contract"], num_customers)
    customers = {
        "id": ids,
        "age": rng.integers(18, 80, num_customers),
        "plan": plan,
        "complaints": rng.poisson(np.where(is_unhappy, 2.5, 0.7)),
    }
    if with_labels:
        customers["status"] = np.where(is_unhappy & (plan != "contract"), "left", "stayed")
    write(f"customers-{month}.csv", customers)

    # Everyone calls two others in their own circle.
    callers = np.repeat(np.arange(num_customers), 2)
    steps = np.tile([1, 3], num_customers)
    called = circle[callers] * CIRCLE_SIZE + (callers + steps) % CIRCLE_SIZE
    write(f"calls-{month}.csv", {"source": ids[callers], "target": ids[called]})


if __name__ == "__main__":
    write_month("march", 1000, seed=0, with_labels=True)
    write_month("april", 1200, seed=1, with_labels=False)

"""Fit a line to some points by gradient descent."""

import argparse
import csv
import os
from statistics import fmean

RATE = 0.1


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("points")
    parser.add_argument("--epochs", type=int, default=200)
    arguments = parser.parse_args()
    with open(arguments.points, newline="") as file:
        points = [(float(row["x"]), float(row["y"])) for row in csv.DictReader(file)]

    slope = intercept = 0.0
    for _ in range(arguments.epochs):
        errors = [(slope * x + intercept - y, x) for x, y in points]
        slope -= RATE * fmean(error * x for error, x in errors)
        intercept -= RATE * fmean(error for error, _ in errors)

    print(f"After {arguments.epochs} epochs: y = {slope:.2f}x + {intercept:.2f}")
    print(f"HUB_TOKEN has {len(os.environ['HUB_TOKEN'])} characters")


if __name__ == "__main__":
    main()

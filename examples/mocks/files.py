"""Reads the file and the variable that fixtures.json gives every job of a session."""

import csv
import os

with open("data/orders.csv", newline="") as orders:
    print(sum(int(order["total"]) for order in csv.DictReader(orders)), os.environ["CURRENCY"])

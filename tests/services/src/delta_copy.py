"""Prints the seconds that deltalake takes to load each table's rows from Parquet."""

import sys
import time

import deltalake
from pyarrow import dataset, parquet

seconds = 0.0
for path in sys.argv[1:]:
    parquet.write_table(deltalake.DeltaTable(path).to_pyarrow_table(), f"{path}.parquet")
    began = time.monotonic()
    deltalake.write_deltalake(f"{path}_bulk", dataset.dataset(f"{path}.parquet").scanner().to_reader())
    seconds += time.monotonic() - began
print(seconds)

"""The file formats of training data. Each module holds the reader and the writer of one format.

To add a file format:

1. Write a module here, with a function `read_x(path, options)` that yields a `RecordMaker` for each
   structure. `ml_ab.py` is a short example. State the format's units in `Record.units`; labels,
   weights and conversions are then handled for you.
2. In `data/reading.py`, add the function to `_READERS`, and let `format_of` recognise the file.
3. Add a row to the table in docs/data.md.

Two modules are helpers: `files` opens compressed and text files, and `unpickling` loads a pickle
safely for `dataframe`.
"""

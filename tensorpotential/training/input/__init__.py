"""input.yaml: its keys, how it is read and checked, and how one is written for the user.

- settings.py declares the keys. Begin there to add one.
- reading.py reads the file, and consistency.py refuses keys that contradict each other.
- unused_keys.py reports the keys that have no effect on a fit.
- automatic.py writes the file for `gracemaker --data`, and template.py has the parts of that
  of `gracemaker -t`.
"""

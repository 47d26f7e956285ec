chemical_symbols:
- Mo
- Nb
- Ta
- W
cutoff: 5.3

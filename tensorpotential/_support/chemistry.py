"""Facts about the elements. The symbols are listed here so that importing them needs no ASE."""

# The position is the atomic number; X is ASE's dummy atom.
SYMBOLS = tuple(
    """
    X H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se
    Br Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy
    Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf
    Es Fm Md No Lr Rf Db Sg Bh Hs Mt Ds Rg Cn Nh Fl Mc Lv Ts Og
    """.split()
)


def symbol_problem(given: object) -> str | None:
    """Return a clause that says why `given` is not a chemical symbol, or None if it is one."""
    if given in SYMBOLS:
        return None
    cure = "Write it like Mo, and put N, Y and No in quotes"
    return f"{str(given)[:40]!r} is not a chemical element. {cure}"


def covalent_distance(first: str, second: str) -> float:
    """The sum of two elements' covalent radii in Å, which is about the length of a single bond."""
    from ase.data import covalent_radii

    return float(covalent_radii[SYMBOLS.index(first)] + covalent_radii[SYMBOLS.index(second)])


# The enthalpy of formation of each gaseous atom at 298 K in eV, from the CRC Handbook of Chemistry
# and Physics (95th edition), as the mendeleev package lists it.
_ATOMIZATION = """
    H 2.26 Li 1.65 Be 3.36 B 5.86 C 7.43 N 4.90 O 2.58 F 0.82 Na 1.11 Mg 1.52 Al 3.43 Si 4.66
    P 3.28 S 2.87 Cl 1.26 K 0.92 Ca 1.84 Sc 3.92 Ti 4.90 V 5.34 Cr 4.12 Mn 2.94 Fe 4.31 Co 4.42
    Ni 4.46 Cu 3.50 Zn 1.35 Ga 2.82 Ge 3.86 As 3.14 Se 2.35 Br 1.16 Rb 0.84 Sr 1.70 Y 4.40 Zr 6.32
    Nb 7.60 Mo 6.83 Tc 7.03 Ru 6.74 Rh 5.76 Pd 3.90 Ag 2.95 Cd 1.16 In 2.52 Sn 3.12 Sb 2.74
    Te 2.04 I 1.11 Cs 0.79 Ba 1.86 La 4.47 Ce 4.35 Pr 3.70 Nd 3.39 Sm 2.14 Eu 1.84 Gd 4.12 Tb 4.03
    Dy 3.01 Ho 3.12 Er 3.28 Tm 2.41 Yb 1.61 Lu 4.43 Hf 6.41 Ta 8.10 W 8.82 Re 8.02 Os 8.16 Ir 6.93
    Pt 5.86 Au 3.82 Hg 0.64 Tl 1.89 Pb 2.02 Bi 2.17 Ra 1.65 Ac 4.21 Th 6.24 Pa 5.84 U 5.52 Np 4.82
    Pu 3.58 Am 2.94 Cm 4.00 Bk 3.21 Cf 2.03
    """.split()
# The measured energy that frees an atom from its element. For a solid this is the cohesive energy.
COHESIVE_ENERGIES = dict(zip(_ATOMIZATION[::2], map(float, _ATOMIZATION[1::2]), strict=True))
_NOBLE_GASES = "He", "Ne", "Ar", "Kr", "Xe", "Rn"


def cohesive_energy(symbol: str) -> float:
    """The measured cohesive energy in eV, or only its order of magnitude if the table has none."""
    return COHESIVE_ENERGIES.get(symbol, 0.05 if symbol in _NOBLE_GASES else 3.0)

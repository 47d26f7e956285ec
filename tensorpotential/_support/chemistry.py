"""The chemical symbols. They are listed here because the lower packages must import without ASE."""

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

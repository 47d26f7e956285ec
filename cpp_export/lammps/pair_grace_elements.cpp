// Reports which element each atom type has got, and warns if a mass or a type label says otherwise.
// Elements in the wrong order in pair_coeff give results that are plausible and wrong.
#include <algorithm>
#include <cmath>
#include <cstdio>

#include "atom.h"
#include "error.h"
#include "input.h"
#include "pair_grace.h"
#include "variable.h"

namespace LAMMPS_NS {
namespace {

struct Element {
  const char* symbol;
  double mass;  // the standard atomic weight, or the mass of a long-lived isotope
};

constexpr Element kElements[] = {
    {"H", 1.008},   {"He", 4.003},  {"Li", 6.94},   {"Be", 9.012},  {"B", 10.81},   {"C", 12.011},
    {"N", 14.007},  {"O", 15.999},  {"F", 18.998},  {"Ne", 20.18},  {"Na", 22.99},  {"Mg", 24.305},
    {"Al", 26.982}, {"Si", 28.085}, {"P", 30.974},  {"S", 32.06},   {"Cl", 35.45},  {"Ar", 39.948},
    {"K", 39.098},  {"Ca", 40.078}, {"Sc", 44.956}, {"Ti", 47.867}, {"V", 50.942},  {"Cr", 51.996},
    {"Mn", 54.938}, {"Fe", 55.845}, {"Co", 58.933}, {"Ni", 58.693}, {"Cu", 63.546}, {"Zn", 65.38},
    {"Ga", 69.723}, {"Ge", 72.63},  {"As", 74.922}, {"Se", 78.971}, {"Br", 79.904}, {"Kr", 83.798},
    {"Rb", 85.468}, {"Sr", 87.62},  {"Y", 88.906},  {"Zr", 91.224}, {"Nb", 92.906}, {"Mo", 95.95},
    {"Tc", 98.906}, {"Ru", 101.07}, {"Rh", 102.91}, {"Pd", 106.42}, {"Ag", 107.87}, {"Cd", 112.41},
    {"In", 114.82}, {"Sn", 118.71}, {"Sb", 121.76}, {"Te", 127.60}, {"I", 126.90},  {"Xe", 131.29},
    {"Cs", 132.91}, {"Ba", 137.33}, {"La", 138.91}, {"Ce", 140.12}, {"Pr", 140.91}, {"Nd", 144.24},
    {"Pm", 144.91}, {"Sm", 150.36}, {"Eu", 151.96}, {"Gd", 157.25}, {"Tb", 158.93}, {"Dy", 162.50},
    {"Ho", 164.93}, {"Er", 167.26}, {"Tm", 168.93}, {"Yb", 173.05}, {"Lu", 174.97}, {"Hf", 178.49},
    {"Ta", 180.95}, {"W", 183.84},  {"Re", 186.21}, {"Os", 190.23}, {"Ir", 192.22}, {"Pt", 195.08},
    {"Au", 196.97}, {"Hg", 200.59}, {"Tl", 204.38}, {"Pb", 207.20}, {"Bi", 208.98}, {"Po", 208.98},
    {"At", 209.99}, {"Rn", 222.02}, {"Fr", 223.02}, {"Ra", 226.03}, {"Ac", 227.03}, {"Th", 232.04},
    {"Pa", 231.04}, {"U", 238.03},  {"Np", 237.05}, {"Pu", 244.06}, {"Am", 243.06}, {"Cm", 247.07},
    {"Bk", 247.07}, {"Cf", 251.08}, {"Es", 252.08}, {"Fm", 257.10}, {"Md", 258.10}, {"No", 259.10},
    {"Lr", 262.11}, {"Rf", 267.12}, {"Db", 268.13}, {"Sg", 271.13}, {"Bh", 270.13}, {"Hs", 269.13},
    {"Mt", 278.16}, {"Ds", 281.17}, {"Rg", 281.17}, {"Cn", 285.18}, {"Nh", 286.18}, {"Fl", 289.19},
    {"Mc", 289.19}, {"Lv", 293.20}, {"Ts", 293.21}, {"Og", 294.21}};

// Why a mass does not fit an element; empty if it may be that of an isotope, or is rounded.
std::string doubt_about(double mass, const std::string& symbol, char** in_use, int count) {
  const Element* own = std::find_if(std::begin(kElements), std::end(kElements),
                                    [&](const Element& x) { return symbol == x.symbol; });
  if (own == std::end(kElements)) return "";
  const double deviation = std::abs(mass - own->mass);
  for (const Element& other : kElements) {
    // Some isotopes come close to another element's mass: carbon-14 is 0.004 from nitrogen. So the
    // mass must be exact, unless the element is one that pair_coeff names too.
    const bool is_in_use = std::count(in_use, in_use + count, std::string(other.symbol)) > 0;
    const double tolerance = is_in_use && deviation > 0.5 ? 0.3 : std::max(0.0035, 2e-4 * mass);
    if (deviation > 0.1 && std::abs(mass - other.mass) <= tolerance)
      return std::string(", which is that of ") + other.symbol;
  }
  const bool may_be_isotope = deviation <= std::max(2.1, 0.1 * own->mass);
  return may_be_isotope ? "" : ", which is far from that of " + symbol;
}

}  // namespace

void PairGRACE::log_elements() const {
  std::string line = "GRACE:";
  for (int type = 1; type <= atom->ntypes; ++type)
    line += (type > 1 ? ", type " : " type ") + std::to_string(type) + " is " +
            (map[type] < 0 ? "NULL" : elements[map[type]]);
  utils::logmesg(lmp, line + "\n");
}

void PairGRACE::warn_of_other_elements() const {
  const auto warn = [&](int type, const std::string& contradiction) {
    error->warning(FLERR, "Pair style grace: pair_coeff makes type " + std::to_string(type) + " " +
                              elements[map[type]] + ", but " + contradiction +
                              ". Check the order of the elements in pair_coeff.");
  };
  for (int type = 1; atom->mass && !atom->rmass_flag && type <= atom->ntypes; ++type) {
    if (map[type] < 0 || !atom->mass_setflag[type]) continue;
    const std::string doubt =
        doubt_about(atom->mass[type], elements[map[type]], elements, nelements);
    char mass[32];
    std::snprintf(mass, sizeof mass, "%g", atom->mass[type]);
    if (!doubt.empty()) warn(type, std::string("its mass is ") + mass + doubt);
  }

  // LAMMPS does not install the header of its labels, so ask for them as an input script would.
  if (!atom->labelmapflag) return;
  for (const Element& element : kElements) {
    for (const char* suffix : {"", "1", "2", "3", "4", "5", "6", "7", "8", "9"}) {
      const std::string label = element.symbol + std::string(suffix);
      if (!input->variable->compute_equal("is_typelabel(atom," + label + ")")) continue;
      const int type =
          static_cast<int>(input->variable->compute_equal("label2type(atom," + label + ")"));
      if (map[type] >= 0 && elements[map[type]] != std::string(element.symbol))
        warn(type, "its label is " + label);
    }
  }
}

}  // namespace LAMMPS_NS

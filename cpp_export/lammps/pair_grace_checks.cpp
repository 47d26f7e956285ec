// Makes sure that the model sees every bond, and that what a run asks of it can be trusted.
#include <algorithm>
#include <climits>
#include <cstdio>

#include "atom.h"
#include "comm.h"
#include "error.h"
#include "force.h"
#include "group.h"
#include "neigh_list.h"
#include "neighbor.h"
#include "pair_grace.h"
#include "update.h"

namespace LAMMPS_NS {
namespace {

// A weight of special_bonds that has no effect, and that no user writes.
constexpr double kAlmostZero = 0x1p-400;

// The group of `comm_modify group`, which LAMMPS keeps in a protected member.
struct CommWithGroup : Comm {
  static int group_of(const Comm& comm) { return comm.*&CommWithGroup::bordergroup; }
};

}  // namespace

// LAMMPS leaves bonded atoms out of its neighbour lists if both of their special_bonds weights are
// zero. It decides that just after init_style(), so a weight is not quite zero until setup(). Other
// pair styles then find these pairs too, and multiply them by zero, as they do with a kspace style.
void PairGRACE::keep_bonded_neighbors() {
  for (int k = 1; k <= 3 && atom->molecular != Atom::ATOMIC; ++k)
    if (force->special_lj[k] == 0 && force->special_coul[k] == 0)
      force->special_coul[k] = kAlmostZero;
}

void PairGRACE::setup() {
  std::replace(force->special_coul, force->special_coul + 4, kAlmostZero, 0.0);
}

// A list that is rebuilt too late lacks bonds. Checking it costs nothing next to the model.
void PairGRACE::keep_list_current() {
  if (neighbor->every == 1 && neighbor->delay <= 1 && !neighbor->build_once) return;
  neighbor->every = neighbor->dist_check = 1;
  neighbor->delay = neighbor->build_once = 0;
  if (comm->me == 0)
    utils::logmesg(lmp,
                   "GRACE: switching to 'neigh_modify every 1 delay 0 check yes once no', so that "
                   "the model misses no neighbour\n");
}

// To try a deletion, fix gcmc only moves an atom into a group that has no neighbours. The energy of
// an isolated atom must go with it, or insertion and deletion would not be each other's reverse.
int PairGRACE::deleted_groups() const {
  int bits = 0;
  for (int k = 0; k < 32; ++k)
    if (group->names[k] && utils::strmatch(group->names[k], "^Fix.*:.*exclusion_group"))
      bits |= group->bitmask[k];
  return bits;
}

// The command that keeps atoms of the model out of each other's lists, or null if there is none.
const char* PairGRACE::find_exclusion() const {
  const int ghost_group = CommWithGroup::group_of(*comm);
  int** const skipped_pairs = has_list_ ? list->ijskip : nullptr;
  if (!neighbor->exclude && !neighbor->includegroup && !ghost_group && !skipped_pairs)
    return nullptr;

  const auto are_both_ours = [&](int i, int j) { return map[i] >= 0 && map[j] >= 0; };
  for (int i = 1; skipped_pairs && i <= atom->ntypes; ++i)
    for (int j = 1; j <= atom->ntypes; ++j)
      if (skipped_pairs[i][j] && are_both_ours(i, j)) return "a later pair_coeff";
  for (int k = 0; k < neighbor->nex_type; ++k)
    if (are_both_ours(neighbor->ex1_type[k], neighbor->ex2_type[k]))
      return "neigh_modify exclude type";

  int inside = 0, outside = 0;  // the groups that some atom of the model is in, and is not in
  for (int k = 0; k < atom->nlocal; ++k) {
    if (species_[k] < 0) continue;
    inside |= atom->mask[k];
    outside |= ~atom->mask[k];
  }
  const auto on_any_rank = [&](int groups, int number) {
    int here = (groups & group->bitmask[number]) != 0, anywhere = 0;
    MPI_Allreduce(&here, &anywhere, 1, MPI_INT, MPI_MAX, world);
    return anywhere;
  };
  const auto has_ours = [&](int number) { return on_any_rank(inside, number); };
  for (int k = 0; k < neighbor->nex_group; ++k)
    if (has_ours(neighbor->ex1_group[k]) && has_ours(neighbor->ex2_group[k]))
      return "neigh_modify exclude group";
  for (int k = 0; k < neighbor->nex_mol; ++k)
    if (has_ours(neighbor->ex_mol_group[k])) return "neigh_modify exclude molecule";
  if (neighbor->includegroup && on_any_rank(outside, neighbor->includegroup))
    return "neigh_modify include";
  if (ghost_group && on_any_rank(outside, ghost_group)) return "comm_modify group";
  return nullptr;
}

void PairGRACE::require_all_bonds() const {
  if (const char* command = allows_exclusions_ ? nullptr : find_exclusion())
    error->all(FLERR, std::string("Pair style grace: '") + command +
                          "' hides atoms of the model from each other. In a many-body potential "
                          "that also changes the forces on the atoms around them. Remove it, or "
                          "write 'pair_style grace allow_exclusions' if that is what you want.");

  // Under pair_style hybrid, the list has only the atoms that were the model's when it was built.
  if (!has_list_ || !list->iskip || neighbor->includegroup) return;
  const auto is_expected = [&](int k) { return species_[k] >= 0 && !list->iskip[atom->type[k]]; };
  int missing = -std::count_if(list->ilist, list->ilist + list->inum, is_expected);
  for (int k = 0; k < atom->nlocal; ++k) missing += is_expected(k);
  if (missing)
    error->one(FLERR,
               "Pair style grace: an atom has changed from a NULL type to an element of the model, "
               "and the neighbour lists of pair_style hybrid were not rebuilt. Swap only types "
               "that belong to the same pair style.");
}

// All ranks agree on one of them, whose message rank 0 prints: only that rank writes the log.
void PairGRACE::warn_of_short_bond(const grace_workspace* workspace) {
  grace_short_bond bond{};
  bond.size = sizeof bond;
  int pair[2] = {};
  bool is_new = grace_get_short_bond(workspace, &bond);
  if (is_new) {
    pair[0] = std::min(species_[bond.center], species_[bond.neighbor]);
    pair[1] = std::max(species_[bond.center], species_[bond.neighbor]);
    is_new = !pairs_warned_of_.count({pair[0], pair[1]});
  }
  int own = is_new ? comm->me : INT_MAX, finder = INT_MAX;
  MPI_Allreduce(&own, &finder, 1, MPI_INT, MPI_MIN, world);
  if (finder == INT_MAX) return;

  char message[512] = "";
  if (finder == comm->me) {
    const auto id = [&](int k) {
      return static_cast<long long>(atom->tag_enable ? atom->tag[k] : k);
    };
    if (id(bond.center) > id(bond.neighbor)) std::swap(bond.center, bond.neighbor);
    const char *first = elements[species_[bond.center]],
               *second = elements[species_[bond.neighbor]];
    std::snprintf(message, sizeof message,
                  "Pair style grace: on step %lld, atoms %lld (%s) and %lld (%s) are %.2f Angstrom "
                  "apart, but the data of the model's last fit have no %s-%s distance below %.2f "
                  "Angstrom. Its results may be far off: check the structure, or fit to such "
                  "distances too. This is said once for each pair.",
                  static_cast<long long>(update->ntimestep), id(bond.center), first,
                  id(bond.neighbor), second, bond.length, first, second, bond.shortest_in_training);
  }
  MPI_Bcast(message, sizeof message, MPI_CHAR, finder, world);
  if (comm->me == 0) error->warning(FLERR, std::string(message));
  MPI_Bcast(pair, 2, MPI_INT, finder, world);
  pairs_warned_of_.insert({pair[0], pair[1]});
}

}  // namespace LAMMPS_NS

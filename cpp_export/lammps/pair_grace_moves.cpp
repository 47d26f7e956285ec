// Monte Carlo: which evaluations are trial moves, and the two ways in which fix sgcmc asks for
// energies. It is the runtime that computes only the atoms which a move reaches.
#include <algorithm>
#include <cstring>

#include "atom.h"
#include "comm.h"
#include "domain.h"
#include "error.h"
#include "fix.h"
#include "modify.h"
#include "neigh_list.h"
#include "neighbor.h"
#include "pair_grace.h"
#include "update.h"

namespace LAMMPS_NS {
namespace {

// Older releases of LAMMPS have no such flag, and get the second function.
template <class Style>
auto offer_atomic_energies(Style* style, int) -> decltype(void(style->atomic_energy_enable)) {
  style->atomic_energy_enable = 1;
}
template <class Style>
void offer_atomic_energies(Style*, long) {}

const int* trial_flag_of(Fix* fix) {
  int dimensions = 0;
  return static_cast<const int*>(fix->extract("mc_active", dimensions));
}

bool is_widom(const Fix* fix) { return !std::strcmp(fix->style, "widom"); }

// Whether a fix may ask for energies before the step's forces, without saying that they are trials.
bool may_hide_trials(Fix* fix) {
  return fix->force_reneighbor && !trial_flag_of(fix) && !is_widom(fix);
}

}  // namespace

// The Monte Carlo fixes raise a flag while they compare energies. fix widom has none, but it names
// its next step only once it has finished this one. fix sgcmc has none either. It asks for the
// energy alone of positions whose forces this step has already got.
bool PairGRACE::is_trial_move() const {
  const bool is_dynamics = update->whichflag == 1 && !update->setupflag;  // no minimization
  if (is_dynamics && eflag_global && !eflag_atom && has_positions_of_step()) return true;
  for (int k = 0; k < modify->nfix; ++k) {
    Fix* fix = modify->fix[k];
    if (const int* active = trial_flag_of(fix); active && *active) return true;
    if (is_widom(fix) && is_dynamics && fix->next_reneighbor == update->ntimestep) return true;
  }
  return false;
}

void PairGRACE::init_monte_carlo() {
  offer_atomic_energies(this, 0);
  if (comm->cutghostuser == widened_ghost_cutoff_) comm->cutghostuser = users_ghost_cutoff_;
  widened_ghost_cutoff_ = -1;
  kept_.step = -1;
  awaited_neighbors_ = 0;

  const bool has_sgcmc = uses_style({"sgcmc"});
  keeps_step_ = has_sgcmc && comm->nprocs == 1 && !run_takes_differences_ && !always_forces_ &&
                update->whichflag == 1 && !utils::strmatch(update->integrate_style, "^respa") &&
                std::none_of(modify->fix, modify->fix + modify->nfix, may_hide_trials);
  flip_reach_ = has_sgcmc && comm->nprocs > 1 ? grace_model_reach(usual_.model.get()) : 0;
  if (!flip_reach_) return;

  // A flip at the border of a rank's domain changes the energies of the ghosts within its reach,
  // and these depend on the atoms within theirs.
  if (comm->mode != Comm::SINGLE)
    error->all(FLERR, "Pair style grace: with fix sgcmc, use 'comm_modify mode single'.");
  const double needed = 2 * flip_reach_ + neighbor->skin;
  if (comm->cutghostuser >= needed) return;
  users_ghost_cutoff_ = comm->cutghostuser;
  comm->cutghostuser = widened_ghost_cutoff_ = needed;
  if (comm->me == 0)
    utils::logmesg(lmp, "GRACE: for fix sgcmc, the ghost atoms reach " + std::to_string(needed) +
                            " Angstrom\n");
}

// ---- fix sgcmc without atomic/energy
//
// It runs on one rank. For each trial it asks for two energies, and then for the forces of the
// structure without the flip. Those are the same as before, unless the last flip was accepted.

bool PairGRACE::has_positions_of_step() const {
  const size_t numbers = 3 * size_t(atom->nlocal + atom->nghost);
  return keeps_step_ && kept_.step == update->ntimestep && numbers &&
         numbers == kept_.positions.size() &&
         std::equal(kept_.positions.begin(), kept_.positions.end(), atom->x[0]);
}

void PairGRACE::keep_step(const grace_domain& part, const grace_results& results) {
  if (!keeps_step_) return;
  kept_ = {update->ntimestep,
           {part.positions, part.positions + 3 * part.atom_count},
           species_,
           weights_,
           results};
}

// Whether the kept results are these. They point to the same arrays if the same are wanted.
bool PairGRACE::recall_step(grace_results& results) const {
  const grace_results& kept = kept_.results;
  const bool is_same = results.forces == kept.forces && results.energies == kept.energies &&
                       results.atom_virials == kept.atom_virials &&
                       results.flux_virials == kept.flux_virials && has_positions_of_step() &&
                       species_ == kept_.species && weights_ == kept_.weights;
  if (is_same) results = kept;
  return is_same;
}

// ---- fix sgcmc with atomic/energy yes

// The fix adds up what this returns for an atom and then for each of its neighbours, before and
// after it flips that atom, and takes the difference. A model of several layers changes more
// energies than these. So the first atom gets the energy of all, and its neighbours get none.
double PairGRACE::compute_atomic_energy(int number, NeighList* neighbors) {
  if (awaited_neighbors_ == 0) {
    awaited_neighbors_ = neighbors->numneigh[number];
    next_neighbor_ = neighbors->firstneigh[number];
    return energy_of_rank();
  }
  --awaited_neighbors_;
  if ((*next_neighbor_++ & NEIGHMASK) != (number & NEIGHMASK))
    error->one(FLERR,
               "Pair style grace does not know the order in which this LAMMPS asks for atomic "
               "energies. Leave 'atomic/energy yes' out of fix sgcmc.");
  return 0;
}

// An energy whose change by a flip is that of the whole system, without any exchange between ranks.
// A single rank takes its atoms as a periodic structure. One of several takes them and their ghosts
// as a cluster: the energies at its surface are wrong, but out of the reach of any flip.
double PairGRACE::energy_of_rank() {
  if (allows_exclusions_)
    error->one(FLERR,
               "Pair style grace: the atomic energies for fix sgcmc know no exclusions. Remove "
               "allow_exclusions, or 'atomic/energy yes'.");
  const bool is_alone = comm->nprocs == 1;
  for (int axis = 0; axis < 3; ++axis)  // the fix checks this too, unless it has a window_size
    if (domain->subhi[axis] - domain->sublo[axis] + 1e-5 < 4 * flip_reach_)
      error->one(FLERR, "Pair style grace: for fix sgcmc, each rank's region must be " +
                            std::to_string(4 * flip_reach_) +
                            " Angstrom wide. Use a larger box, or fewer ranks.");
  grace_structure structure{};
  structure.atom_count = atom->nlocal + (is_alone ? 0 : atom->nghost);
  structure.positions = atom->x[0];
  for (int axis = 0; axis < 3; ++axis) {
    structure.cell[axis][axis] = domain->prd[axis];  // the fix refuses a tilted box
    structure.periodic[axis] = is_alone && domain->periodicity[axis];
  }
  const bool has_weights = is_scaled();
  species_.resize(structure.atom_count);
  weights_.resize(has_weights ? structure.atom_count : 0);
  for (int k = 0; k < structure.atom_count; ++k) {
    const int type = atom->type[k];
    species_[k] = map[type];
    if (has_weights) weights_[k] = scale_[type][type];
  }
  structure.species = species_.data();

  grace_results results{};
  grace_workspace* const workspace = usual_.on_cpu.get();
  if (grace_compute_weighted(workspace, &structure, has_weights ? weights_.data() : nullptr,
                             &results) != GRACE_OK)
    error->one(FLERR, "Pair style grace: " + with_atom_ids(grace_last_error()));
  ++evaluations_;
  count_trial_move(workspace);
  return results.energy;
}

void PairGRACE::count_trial_move(const grace_workspace* workspace) {
  ++trial_moves_;
  atoms_of_trials_ += grace_computed_atoms(workspace);
}

}  // namespace LAMMPS_NS

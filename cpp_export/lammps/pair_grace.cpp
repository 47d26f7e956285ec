// One evaluation, and the exchange with ghost atoms between its layers.
#include "pair_grace.h"

#include <algorithm>
#include <cctype>
#include <cstring>
#include <numeric>

#include "atom.h"
#include "comm.h"
#include "error.h"
#include "neigh_list.h"
#include "update.h"

namespace LAMMPS_NS {
namespace {

constexpr double kForbiddenEnergy = 1e60;  // eV; no Monte Carlo move to it is accepted

// Never null, so that a rank without atoms asks for the same as the others.
double* room_for(std::vector<double>& array, size_t size) {
  array.resize(size + 1);
  return array.data();
}

void add_to(double** target, const double* values, size_t rows, size_t columns) {
  for (size_t k = 0; k < rows * columns; ++k) target[0][k] += values[k];
}

template <class T>
void add_bytes(char* row, const double* buffer, size_t bytes) {
  for (size_t k = 0; k < bytes / sizeof(T); ++k) {
    T value;
    std::memcpy(&value, reinterpret_cast<const char*>(buffer) + k * sizeof(T), sizeof(T));
    reinterpret_cast<T*>(row)[k] += value;
  }
}

}  // namespace

void PairGRACE::compute(int eflag, int vflag) {
  ev_init(eflag, vflag);
  const bool is_trial = !vflag && is_trial_move();
  const bool wants_forces = always_forces_ || !is_trial;
  ++evaluations_;

  const grace_domain part = describe_domain();
  require_all_bonds();
  const size_t atoms = part.atom_count;
  grace_results results{};
  if (eflag_atom) results.energies = room_for(energies_, atoms);
  if (wants_forces) results.forces = room_for(forces_, 3 * atoms);
  if (vflag_atom) results.atom_virials = room_for(virials_, 6 * atoms);
  if (cvflag_atom) results.flux_virials = room_for(flux_virials_, 9 * atoms);

  const Loaded& loaded = choose_precision(is_trial);
  if (wants_forces && recall_step(results)) {
    tally(results);
    return update_grades(part, is_trial);
  }
  if (is_trial && (wants_forces || eflag_atom)) kept_.step = -1;  // its arrays are overwritten
  const grace_status status = evaluate(loaded, [&](grace_workspace* workspace) {
    return grace_compute_domain(workspace, &part, &results);
  });
  left_to_cpu_ += loaded.on_gpu && !grace_used_gpu(last_workspace_);
  if (!wants_forces) count_trial_move(last_workspace_);
  if (!is_trial && status == GRACE_OK) keep_step(part, results);
  if (status == GRACE_OK)
    tally(results);
  else if (status == GRACE_BAD_STRUCTURE && is_trial)
    eng_vdwl += kForbiddenEnergy;  // an atom was inserted on top of another
  else
    error->one(FLERR, "Pair style grace: " + with_atom_ids(grace_last_error()));
  if (!is_trial) warn_of_short_bond(last_workspace_);
  update_grades(part, is_trial);
}

// Makes a call on the GPU if there is one. If any rank's structure is beyond what its GPU can do,
// all repeat the call on their CPUs, since they must agree on the exchange between the layers.
grace_status PairGRACE::evaluate(const Loaded& loaded,
                                 const std::function<grace_status(grace_workspace*)>& call) {
  if (loaded.on_gpu) {
    const grace_status status = call(last_workspace_ = loaded.on_gpu.get());
    int here = status == GRACE_REPEAT_ON_CPU, anywhere = 0;
    if (status != GRACE_OK && status != GRACE_BAD_STRUCTURE && !here) return status;  // it is fatal
    MPI_Allreduce(&here, &anywhere, 1, MPI_INT, MPI_MAX, world);
    if (!anywhere) return status;
  }
  return call(last_workspace_ = loaded.on_cpu.get());
}

// The rounding of float32 is harmless in MD, and spoils any finite difference with a small step.
// Scripts take those between runs of no steps or between minimizations, as for elastic constants.
// Commands such as dynamical_matrix take them outside of any run, and some fixes and computes take
// them within a run, after the integrator has got the forces of the step.
const PairGRACE::Loaded& PairGRACE::choose_precision(bool is_trial) {
  const bool is_repeat = !is_trial && last_evaluated_step_ == update->ntimestep;
  if (!is_trial) last_evaluated_step_ = update->ntimestep;
  const bool is_difference = update->whichflag == 0 || (is_repeat && run_takes_differences_);
  const bool is_dynamics = update->whichflag == 1 && update->nsteps > 0 && !is_difference;
  if (float64_.model && !is_dynamics) return float64_;

  if (is_difference && grace_model_precision(usual_.model.get()) == GRACE_FLOAT32) {
    if (!has_warned_of_float32_ && comm->me == 0)
      error->warning(FLERR,
                     "Pair style grace was asked for float32, whose rounding spoils finite "
                     "differences with steps below about 1e-3. Use plain 'pair_style grace', "
                     "which computes them in float64.");
    has_warned_of_float32_ = true;
  }
  return usual_;
}

// Whether fix adapt has changed the weight of any type's energy.
bool PairGRACE::is_scaled() const {
  bool has_weights = false;
  for (int i = 1; i <= atom->ntypes; ++i) {
    has_weights |= scale_[i][i] != 1;
    for (int j = i + 1; j <= atom->ntypes; ++j)
      if (scale_[i][j] != 1 && scale_[i][j] != scale_[i][i] && scale_[i][j] != scale_[j][j])
        error->all(FLERR,
                   "Pair style grace scales the energy of each atom, and has none for a pair "
                   "of types. Adapt scale for '* *', or for one type with itself.");
  }
  return has_weights;
}

grace_domain PairGRACE::describe_domain() {
  const bool has_weights = is_scaled();
  const int atoms = atom->nlocal + atom->nghost, deleted = deleted_groups();
  species_.resize(atoms);
  weights_.resize(has_weights ? atoms : 0);
  for (int k = 0; k < atom->nlocal; ++k) {
    const int type = atom->type[k];
    species_[k] = atom->mask[k] & deleted ? -1 : map[type];
    if (has_weights) weights_[k] = scale_[type][type];
  }
  // LAMMPS updates the types of ghosts only with the neighbour list, which is too late for fix set.
  exchange(species_.data(), sizeof species_[0], 0);

  grace_domain part{};
  part.atom_count = atoms;
  part.positions = atoms ? atom->x[0] : nullptr;
  part.species = species_.data();
  if (has_list_) {
    part.center_count = list->inum;
    part.centers = list->ilist;
  } else {
    own_atoms_.resize(part.center_count = atom->nlocal);
    std::iota(own_atoms_.begin(), own_atoms_.end(), 0);
    part.centers = own_atoms_.data();
  }
  if (!searches_) {
    part.neighbor_counts = list->numneigh;
    part.neighbors = list->firstneigh;
    part.ignored_bits = ~NEIGHMASK;
  }
  part.weights = has_weights ? weights_.data() : nullptr;
  part.user = this;
  part.copy_to_ghosts = [](void* pair, void* rows, size_t row_bytes) {
    static_cast<PairGRACE*>(pair)->exchange_between_layers(rows, row_bytes, 0);
  };
  part.add_from_ghosts = [](void* pair, void* rows, size_t row_bytes, size_t number_size) {
    static_cast<PairGRACE*>(pair)->exchange_between_layers(rows, row_bytes, number_size);
  };
  return part;
}

void PairGRACE::tally(const grace_results& results) {
  const size_t atoms = species_.size();
  if (eflag_global) eng_vdwl += results.energy;
  for (int k = 0; vflag_global && k < 6; ++k) virial[k] += results.virial[k];
  for (size_t k = 0; results.energies && k < atoms; ++k) eatom[k] += results.energies[k];
  if (results.forces) add_to(atom->f, results.forces, atoms, 3);
  if (results.atom_virials) add_to(vatom, results.atom_virials, atoms, 6);
  if (!results.flux_virials) return;

  constexpr int kOrder[9] = {0, 4, 8, 1, 2, 5, 3, 6, 7};  // xx yy zz xy xz yz yx zx zy
  for (size_t k = 0; k < 9 * atoms; ++k)
    cvatom[0][k] += results.flux_virials[k - k % 9 + kOrder[k % 9]];
}

void PairGRACE::finish() {
  if (trial_moves_ && comm->me == 0)
    utils::logmesg(
        lmp, "GRACE: " + std::to_string(trial_moves_) + " of " + std::to_string(evaluations_) +
                 " evaluations were for the energy alone, and computed " +
                 std::to_string(atoms_of_trials_ / trial_moves_) + " atoms on rank 0 on average\n");
  if (exchange_seconds_ > 0 && comm->me == 0)
    utils::logmesg(lmp,
                   "GRACE: rank 0 spent " + std::to_string(1e3 * exchange_seconds_ / evaluations_) +
                       " ms of each evaluation on the exchange between layers, waiting included\n");
  if (left_to_cpu_ && comm->me == 0)
    utils::logmesg(lmp, "GRACE: on rank 0, the GPU left " + std::to_string(left_to_cpu_) + " of " +
                            std::to_string(evaluations_) + " evaluations to the CPU\n");
  evaluations_ = trial_moves_ = atoms_of_trials_ = left_to_cpu_ = 0;
  exchange_seconds_ = 0;
}

// The runtime names atoms by their place on this rank.
std::string PairGRACE::with_atom_ids(const std::string& message) const {
  std::string text, previous;
  for (const std::string& word : utils::split_words(message)) {
    const bool is_index = (previous == "atom" || previous == "atoms" || previous == "and") &&
                          std::isdigit(static_cast<unsigned char>(word[0]));
    text +=
        (is_index && atom->tag_enable ? std::to_string(atom->tag[std::stoi(word)]) : word) + " ";
    previous = word;
  }
  return text;
}

// Copies rows to the ghosts or, given the size of their numbers, adds up those of the ghosts.
void PairGRACE::exchange(void* rows, size_t row_bytes, size_t number_size) {
  constexpr size_t kSliceBytes = kSliceDoubles * sizeof(double);
  for (size_t offset = 0; offset < row_bytes; offset += kSliceBytes) {
    char* first_row = rows ? static_cast<char*>(rows) + offset : nullptr;
    slice_ = {first_row, row_bytes, std::min(kSliceBytes, row_bytes - offset), number_size};
    if (number_size)
      comm->reverse_comm(this);
    else
      comm->forward_comm(this);
  }
}

void PairGRACE::exchange_between_layers(void* rows, size_t row_bytes, size_t number_size) {
  const double started = platform::walltime();
  exchange(rows, row_bytes, number_size);
  exchange_seconds_ += platform::walltime() - started;
}

int PairGRACE::pack_forward_comm(int n, int* atoms, double* buffer, int, int*) {
  for (int k = 0; k < n; ++k)
    std::memcpy(buffer + size_t(k) * slice_.doubles(), slice_.of(atoms[k]), slice_.bytes);
  return n * slice_.doubles();
}

void PairGRACE::unpack_forward_comm(int n, int first, double* buffer) {
  for (int k = 0; k < n; ++k)
    std::memcpy(slice_.of(first + k), buffer + size_t(k) * slice_.doubles(), slice_.bytes);
}

int PairGRACE::pack_reverse_comm(int n, int first, double* buffer) {
  for (int k = 0; k < n; ++k)
    std::memcpy(buffer + size_t(k) * slice_.doubles(), slice_.of(first + k), slice_.bytes);
  return n * slice_.doubles();
}

void PairGRACE::unpack_reverse_comm(int n, int* atoms, double* buffer) {
  const auto add = slice_.number_size == sizeof(float) ? add_bytes<float> : add_bytes<double>;
  for (int k = 0; k < n; ++k)
    add(slice_.of(atoms[k]), buffer + size_t(k) * slice_.doubles(), slice_.bytes);
}

}  // namespace LAMMPS_NS

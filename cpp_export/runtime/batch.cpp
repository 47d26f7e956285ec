#include "batch.h"

#include <algorithm>
#include <atomic>
#include <limits>

#include "error.h"
#include "input_limits.h"

namespace grace {
namespace {

// A large group fills blocks with a single element even if there are a hundred elements. These
// limits bound each thread's memory, whatever the size of the batch.
constexpr int64_t kMostGroupAtoms = 2048, kFewestGroupAtoms = 48;
constexpr size_t kMostGroupBytes = 32 << 20, kMostGroupBonds = 1 << 19;

// A GPU needs large groups to be busy, and each thread that feeds it takes memory on it.
constexpr int64_t kFewestGroupAtomsOnGpu = 1024, kMostThreadsOnGpu = 8;

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

using Group = std::vector<int64_t>;  // structures

// A view of the caller's arrays that reads and writes one structure at a time.
class Request {
 public:
  Request(const grace_batch& batch, const grace_batch_results& results)
      : batch_(batch), results_(results), starts_{0} {
    const bool is_complete = batch.atom_counts && batch.cells && batch.periodic && results.statuses;
    if (batch.structure_count < 0 || (batch.structure_count > 0 && !is_complete))
      throw Error(GRACE_BAD_ARGUMENT, "a batch needs atom counts, cells, periodic and statuses.");
    for (int64_t k = 0; k < size(); ++k) {
      if (atom_count(k) < 0 || atom_count(k) > INT32_MAX)
        throw Error(GRACE_BAD_ARGUMENT, "an atom count of the batch is negative or too large.");
      starts_.push_back(starts_.back() + atom_count(k));
    }
    if (atoms_from(0) > 0 && !(batch.positions && batch.species))
      throw Error(GRACE_BAD_ARGUMENT, "the batch needs positions and species.");
  }

  int64_t size() const { return batch_.structure_count; }
  int64_t atom_count(int64_t k) const { return batch_.atom_counts[k]; }
  int64_t atoms_from(int64_t k) const { return starts_.back() - starts_[k]; }
  bool wants_gradient() const {
    return results_.forces || results_.virials || results_.atom_virials;
  }

  grace_structure structure(int64_t k) const {
    grace_structure one{
        atom_count(k), batch_.positions + 3 * starts_[k], batch_.species + starts_[k], {}, {}};
    for (int axis = 0; axis < 3; ++axis) {
      std::copy_n(batch_.cells + 9 * k + 3 * axis, 3, one.cell[axis]);
      one.periodic[axis] = batch_.periodic[3 * k + axis];
    }
    return one;
  }

  // The structure's atoms are those from `first` on in `found`.
  void deliver(int64_t k, const grace_results& found, size_t first, double shortest) const {
    const int64_t count = atom_count(k);
    results_.statuses[k] = GRACE_OK;
    if (results_.shortest_distances) results_.shortest_distances[k] = shortest;
    const auto copy = [&](const double* from, double* per_atom, double* total, int width) {
      if (per_atom) std::copy_n(from + width * first, width * count, per_atom + width * starts_[k]);
      for (int column = 0; total && column < width; ++column) {
        long double sum = 0;
        for (int64_t atom = 0; atom < count; ++atom) sum += from[width * (first + atom) + column];
        total[width * k + column] = static_cast<double>(sum);
      }
    };
    copy(found.energies, results_.energies, results_.total_energies, 1);
    copy(found.forces, results_.forces, nullptr, 3);
    copy(found.atom_virials, results_.atom_virials, results_.virials, 6);
  }

  void reject(int64_t k) const {
    results_.statuses[k] = GRACE_BAD_STRUCTURE;
    const auto fill = [](double* array, int width, int64_t first, int64_t count) {
      if (array) std::fill_n(array + width * first, width * count, kNaN);
    };
    fill(results_.total_energies, 1, k, 1);
    fill(results_.virials, 6, k, 1);
    fill(results_.shortest_distances, 1, k, 1);
    fill(results_.energies, 1, starts_[k], atom_count(k));
    fill(results_.forces, 3, starts_[k], atom_count(k));
    fill(results_.atom_virials, 6, starts_[k], atom_count(k));
  }

 private:
  const grace_batch& batch_;
  const grace_batch_results& results_;
  std::vector<int64_t> starts_;
};

// Runs the action, and returns false if it meets a bad structure. Any other failure is passed on.
template <class Action>
bool succeeds(Action action) {
  try {
    action();
    return true;
  } catch (const Error& error) {
    if (error.status != GRACE_BAD_STRUCTURE) throw;
    return false;
  }
}

grace_results room_for(size_t atoms, bool with_gradient, std::vector<double>& memory) {
  memory.resize((1 + 3 + 6) * atoms);
  grace_results results{};
  results.energies = memory.data();
  if (with_gradient) {
    results.forces = results.energies + atoms;
    results.atom_virials = results.forces + 3 * atoms;
  }
  return results;
}

void compute_alone(Workspace& workspace, const Request& request, int64_t k) {
  std::vector<double> memory;
  grace_results found = room_for(request.atom_count(k), request.wants_gradient(), memory);
  if (succeeds([&] { workspace.compute(request.structure(k), found); }))
    request.deliver(k, found, 0, found.shortest_distance);
  else
    request.reject(k);
}

int64_t most_group_atoms(const Model& model) {
  if (model.gpu_engine) return kMostGroupAtoms;
  return std::clamp<int64_t>(kMostGroupBytes / (model.engine->stored_bytes() + 1),
                             kFewestGroupAtoms, kMostGroupAtoms);
}

}  // namespace

// One thread's means to evaluate a group: it joins the bond lists of its structures into one.
class Batches::Lane {
 public:
  explicit Lane(Workspace& parent) : workspace_(parent.model(), 1, parent.pool().interruption()) {}

  void compute(const Request& request, const Group& group) {
    clear();
    for (const int64_t k : group) {
      workspace_.interruption().check();
      if (!add(request.structure(k), k)) request.reject(k);
      if (list_.bonds.size() > kMostGroupBonds) evaluate(request);
    }
    evaluate(request);
  }

  bool used_gpu() const { return workspace_.used_gpu(); }

 private:
  struct Member {
    int64_t structure;
    size_t first_atom;
    double shortest;
  };

  void clear() {
    members_.clear();
    species_.clear();
    list_.bonds.clear();
    list_.starts.assign(1, 0);
  }

  bool add(const grace_structure& structure, int64_t k) {
    System system{};
    if (!succeeds([&] { system = workspace_.prepare(structure); })) return false;
    const Program& program = workspace_.model()->program;
    const auto first = static_cast<int32_t>(species_.size());
    double shortest = std::numeric_limits<double>::infinity();
    for (int32_t atom = 0; atom < system.atom_count; ++atom) {
      system.for_each_candidate(atom, [&](int32_t neighbor, const Vec3& vector) {
        const double square = dot(vector, vector);
        if (!program.is_bond(system.species[atom], system.species[neighbor], square)) return;
        shortest = std::min(shortest, square);
        list_.bonds.push_back({vector, first + neighbor});
      });
      list_.starts.push_back(list_.bonds.size());
    }
    if (shortest < kMinDistance * kMinDistance) {
      list_.starts.resize(first + 1);
      list_.bonds.resize(list_.starts.back());
      return false;
    }
    species_.insert(species_.end(), system.species, system.species + system.atom_count);
    members_.push_back({k, static_cast<size_t>(first), std::sqrt(shortest)});
    return true;
  }

  void evaluate(const Request& request) {
    grace_results found = room_for(species_.size(), request.wants_gradient(), memory_);
    const bool is_sound = succeeds([&] { workspace_.compute(list_, species_.data(), found); });
    for (const Member& member : members_) {
      if (is_sound)
        request.deliver(member.structure, found, member.first_atom, member.shortest);
      else  // one of them overflows
        compute_alone(workspace_, request, member.structure);
    }
    clear();
  }

  Workspace workspace_;
  std::vector<Member> members_;
  std::vector<int32_t> species_;
  BondList list_;
  std::vector<double> memory_;
};

Batches::Batches() = default;
Batches::~Batches() = default;

void Batches::compute(Workspace& workspace, const grace_batch& batch,
                      const grace_batch_results& results) {
  workspace.forget_bonds();
  const Request request(batch, results);
  const bool on_gpu = workspace.model()->gpu_engine != nullptr;
  const int64_t threads =
      std::min<int64_t>(workspace.threads(), on_gpu ? kMostThreadsOnGpu : kMaxThreads);
  const int64_t fewest = on_gpu ? kFewestGroupAtomsOnGpu : kFewestGroupAtoms;
  const int64_t most = most_group_atoms(*workspace.model());
  const int64_t largest = std::clamp(request.atoms_from(0) / threads, fewest, most);

  // Groups shrink towards the end, so that the threads finish together.
  std::vector<Group> groups;
  for (int64_t k = 0, room = 0; k < request.size(); ++k) {
    if (request.atom_count(k) > largest) {
      compute_alone(workspace, request, k);
      continue;
    }
    if (groups.empty() || request.atom_count(k) > room) {
      groups.emplace_back();
      room = std::clamp(request.atoms_from(k) / (2 * threads - 1), fewest, most);
    }
    groups.back().push_back(k);
    room -= request.atom_count(k);
  }
  if (groups.empty()) return;

  const size_t active = std::min<size_t>(threads, groups.size());
  while (lanes_.size() < active) lanes_.push_back(std::make_unique<Lane>(workspace));
  std::atomic<size_t> next{0};
  workspace.pool().run(static_cast<int>(active), [&](int thread) {
    for (size_t k; (k = next++) < groups.size();) lanes_[thread]->compute(request, groups[k]);
  });
  workspace.set_used_gpu(std::any_of(lanes_.begin(), lanes_.begin() + active,
                                     [](const auto& lane) { return lane->used_gpu(); }));
}

}  // namespace grace

// Energies at the cost of a move, for Monte Carlo.
//
// A call for energies alone keeps what its stages have stored for each atom. If the next one
// differs in a few atoms, only the centres within their reach are computed again: the first stage
// those within a cutoff, and each later stage also the neighbours of all atoms whose features have
// changed. The old values are saved, so that a rejected move is taken back without any computing.
//
// An atom's energy is always computed from all of its bonds, and the total is an ExactSum. So no
// error builds up, however many moves are made.
#pragma once

#include <optional>

#include "exact_sum.h"
#include "moves/sites.h"
#include "runner.h"

namespace grace {

class IncrementalEnergy {
 public:
  // All three must outlive it. `plans` are those for the energy alone.
  IncrementalEnergy(const Program& program, const Plans& plans, Runner& runner);

  // False for a program whose energy needs a backward pass, as only a file made by hand has it.
  bool is_possible() const;

  // Computes all centres of a system that has been checked, and remembers them.
  void compute_all(const System& system, grace_results& results);

  // See Evaluator::update_energies.
  std::optional<size_t> update(const System& system, grace_results& results);

  // For the system of the last successful update.
  bool find_short_bond(grace_short_bond& bond) const;

 private:
  class Bonds;

  // One row for each site.
  struct Array {
    AlignedBytes bytes;
    size_t row_bytes, saved_offset;

    std::byte* row(int32_t site) const { return bytes.data() + row_bytes * site; }
  };

  void make_room(size_t sites);
  void keep_move();
  void undo_move();
  void save(int32_t site);
  bool mark_around(const Vec3& position, int32_t own_site);
  bool mark_first_centers(const System& system);
  void run_stages(const System& system);
  void share_features(const System& system, int array, std::vector<int32_t>& changed);
  void add_up();
  void find_closest(bool among_all);
  void report(const System& system, grace_results& results) const;

  double& energy(int32_t site) const { return arrays_[plan_.output].bytes.as<double>()[site]; }
  const std::byte* saved_row(int array, int32_t site) const;

  const Plans& plans_;
  const Plan& plan_;
  Runner& runner_;
  const double cutoff_;

  Sites sites_;
  std::vector<Array> arrays_;  // the stored arrays of the plan
  std::vector<std::byte*> array_data_;
  std::vector<Contact> contacts_;  // by site
  AlignedBytes exchanged_;         // rows by the caller's numbers

  // Over all sites. One that is no centre has no energy and no contact.
  struct Totals {
    ExactSum energy;
    int32_t closest = 0;  // the site with the shortest bond
  } totals_, saved_totals_;

  // The sites that the last move has touched, with their values before it.
  std::vector<int32_t> touched_;
  std::vector<int32_t> places_;   // of each site in `touched_`, or -1
  std::vector<int32_t> centers_;  // those of the touched sites that are computed
  std::vector<std::byte> saved_rows_;
  std::vector<Contact> saved_contacts_;
  size_t saved_bytes_ = 0;  // for each site
};

}  // namespace grace

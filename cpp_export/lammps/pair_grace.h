// The pair style. LAMMPS distributes the atoms and finds neighbours; the runtime does the rest.
#ifdef PAIR_CLASS
// clang-format off
PairStyle(grace,PairGRACE);
PairStyle(grace/fs,PairGRACE);
PairStyle(grace/fs/kk,PairGRACE);
PairStyle(grace/1layer/chunk,PairGRACE);
PairStyle(grace/2layer/chunk,PairGRACE);
PairStyle(grace/2layer/parallel,PairGRACE);
PairStyle(grace/1l/cpu/kk,PairGRACEWith<GRACE_FLOAT64>);
PairStyle(grace/2l/cpu/kk,PairGRACEWith<GRACE_FLOAT64>);
PairStyle(grace/1l/cpu/kk/mixed,PairGRACEWith<GRACE_FLOAT32>);
PairStyle(grace/2l/cpu/kk/mixed,PairGRACEWith<GRACE_FLOAT32>);
PairStyle(grace/1l/cpu/kk/fp32,PairGRACEWith<GRACE_FLOAT32>);
PairStyle(grace/2l/cpu/kk/fp32,PairGRACEWith<GRACE_FLOAT32>);
// clang-format on
#else

#ifndef LMP_PAIR_GRACE_H
#define LMP_PAIR_GRACE_H

#include <functional>
#include <initializer_list>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "grace.h"
#include "pair.h"

namespace LAMMPS_NS {

class PairGRACE : public Pair {
 public:
  explicit PairGRACE(LAMMPS* lmp, int precision = GRACE_PRECISION_OF_FILE);
  ~PairGRACE() override;

  // pair_grace_setup.cpp
  void settings(int narg, char** arg) override;
  void coeff(int narg, char** arg) override;
  void init_style() override;
  double init_one(int i, int j) override;
  void* extract(const char* name, int& dim) override;

  // pair_grace_checks.cpp
  void setup() override;

  // pair_grace_grades.cpp
  void* extract_peratom(const char* name, int& columns) override;

  // pair_grace_moves.cpp. There is no `override`, because older releases of LAMMPS lack this.
  double compute_atomic_energy(int number, NeighList* neighbors);

  // pair_grace.cpp
  void compute(int eflag, int vflag) override;
  void finish() override;
  int pack_forward_comm(int n, int* atoms, double* buffer, int, int*) override;
  void unpack_forward_comm(int n, int first, double* buffer) override;
  int pack_reverse_comm(int n, int first, double* buffer) override;
  void unpack_reverse_comm(int n, int* atoms, double* buffer) override;

 private:
  // LAMMPS sizes its buffers before it has seen the model, so longer rows travel in slices.
  static constexpr int kSliceDoubles = 256;

  using Model = std::unique_ptr<grace_model, void (*)(grace_model*)>;
  using Workspace = std::unique_ptr<grace_workspace, void (*)(grace_workspace*)>;

  // The model in one precision.
  struct Loaded {
    Model model{nullptr, grace_model_free};
    Workspace on_cpu{nullptr, grace_workspace_free}, on_gpu{nullptr, grace_workspace_free};
  };

  struct Slice {
    char* first_row;
    size_t row_bytes, bytes, number_size;

    char* of(int atom) const { return first_row + row_bytes * atom; }
    int doubles() const { return static_cast<int>((bytes + sizeof(double) - 1) / sizeof(double)); }
  };

  int* grade_flag(const std::string& name);
  void require_grade(int field) const;
  void update_grades(const grace_domain& part, bool is_trial);
  void replace_placeholders();

  void keep_bonded_neighbors();
  void keep_list_current();
  int deleted_groups() const;
  const char* find_exclusion() const;
  void require_all_bonds() const;
  void warn_of_short_bond(const grace_workspace* workspace);

  void log_elements() const;
  void warn_of_other_elements() const;

  int choose_card();
  void move_to_card();

  void convert_model(const std::string& active_set);
  std::string make_kernels(const std::set<int>& architectures);

  void init_monte_carlo();
  bool is_trial_move() const;
  void count_trial_move(const grace_workspace* workspace);
  bool has_positions_of_step() const;
  void keep_step(const grace_domain& part, const grace_results& results);
  bool recall_step(grace_results& results) const;
  double energy_of_rank();

  void check_units();
  void read_device(const std::string& name);
  void require_success(grace_status status) const;
  Workspace make_workspace(const grace_model* model) const;
  void load_model();
  Loaded load(int precision) const;
  bool uses_style(std::initializer_list<const char*> styles) const;
  bool is_scaled() const;
  const Loaded& choose_precision(bool is_trial);
  grace_status evaluate(const Loaded& loaded,
                        const std::function<grace_status(grace_workspace*)>& call);
  grace_domain describe_domain();
  void exchange(void* rows, size_t row_bytes, size_t number_size);
  void exchange_between_layers(void* rows, size_t row_bytes, size_t number_size);
  void tally(const grace_results& results);
  std::string with_atom_ids(const std::string& message) const;

  int default_precision_, precision_, threads_ = 1;
  bool always_forces_ = false, needs_grades_ = false, allows_exclusions_ = false;
  bool has_checked_elements_ = false, has_warned_of_float32_ = false;
  std::set<std::pair<int, int> > pairs_warned_of_;  // the species whose bonds were too short
  std::string path_;                                // of the model, as pair_coeff names it
  std::string converted_;  // the runtime file that was made from it, unless it is one
  Loaded usual_;
  Loaded float64_;  // if float32 is only the default
  grace_workspace* last_workspace_ = nullptr;

  static constexpr int kNoCard = -2, kCardByRank = -1;
  int card_ = kNoCard;
  std::string kernels_;  // the path of a kernel file, if the user has named one

  bool searches_ = false;           // whether the runtime finds the neighbours itself
  bool has_list_ = true;            // false if it does, and no check needs LAMMPS's list
  std::vector<int32_t> own_atoms_;  // the centres, in that case
  bool run_takes_differences_ = false;
  bigint last_evaluated_step_ = -1;
  double** scale_ = nullptr;

  Slice slice_{};
  std::vector<int32_t> species_;
  std::vector<double> weights_, energies_, forces_, virials_, flux_virials_;

  // gamma, atomic_sigma and gmm_cluster. `fix pair` raises a flag on the steps that need its field.
  static constexpr int kGradeFields = 3;
  int grade_flags_[kGradeFields] = {};
  std::vector<double> grades_[kGradeFields];
  bool has_current_grades_ = false;
  bool holds_placeholders_ = false;  // in grades_, after a trial move
  bool owes_grades_ = false;         // fix pair has read those

  // For fix sgcmc on one rank: the last evaluation that was no trial move.
  bool keeps_step_ = false;
  struct {
    bigint step;
    std::vector<double> positions;
    std::vector<int32_t> species;
    std::vector<double> weights;
    grace_results results;
  } kept_{};

  // For fix sgcmc with atomic energies.
  double flip_reach_ = 0;  // how far a flip changes energies; 0 unless there are several ranks
  double widened_ghost_cutoff_ = -1, users_ghost_cutoff_ = 0;
  int awaited_neighbors_ = 0;
  const int* next_neighbor_ = nullptr;

  bigint evaluations_ = 0, trial_moves_ = 0, atoms_of_trials_ = 0, left_to_cpu_ = 0;
  double exchange_seconds_ = 0;
};

template <int Precision>
struct PairGRACEWith : PairGRACE {
  explicit PairGRACEWith(LAMMPS* lmp) : PairGRACE(lmp, Precision) {}
};

}  // namespace LAMMPS_NS

#endif
#endif

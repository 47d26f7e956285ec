// The extrapolation grades, as `fix pair` asks for them.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "atom.h"
#include "error.h"
#include "fix.h"
#include "modify.h"
#include "pair_grace.h"
#include "update.h"

namespace LAMMPS_NS {
namespace {

constexpr const char* kOutput = "grades";
const std::string kFields[] = {"gamma", "atomic_sigma", "gmm_cluster"};  // its columns

// No grade has these values.
double placeholder_for(int field) { return -0x1p900 * (field + 1); }

}  // namespace

int* PairGRACE::grade_flag(const std::string& name) {
  if (name == "uncertainty_force_flag")
    error->all(FLERR,
               "Pair style grace has no uncertainty_force. In ASE, enable_uq('full') gives it as "
               "dsigma_dr.");
  for (int field = 0; field < kGradeFields; ++field)
    if (name == kFields[field] + "_flag") return &grade_flags_[field];
  return nullptr;
}

void PairGRACE::require_grade(int field) const {
  if (size_t(field) < grace_model_output_size(usual_.model.get(), kOutput)) return;
  error->all(FLERR, "Pair style grace: " + path_ + " has no data for " + kFields[field] +
                        ". Export it with --uq-artifacts gmm_artifacts.npz" +
                        (field ? "." : ", or an FS model with --active-set FS_model.asi."));
}

// Computes the grades in a separate pass, so that other steps run exactly as they would without.
//
// fix pair reads them once in a step, and with Monte Carlo it does so after the first trial. Atoms
// that are inserted later would have none. So it gets placeholders then, and the step's real
// evaluation replaces them.
void PairGRACE::update_grades(const grace_domain& part, bool is_trial) {
  has_current_grades_ = owes_grades_ && !is_trial;
  for (int field = 0; field < kGradeFields; ++field) {
    if (!grade_flags_[field]) continue;
    require_grade(field);
    has_current_grades_ = true;
  }
  holds_placeholders_ = has_current_grades_ && is_trial;
  for (int field = 0; holds_placeholders_ && field < kGradeFields; ++field)
    grades_[field].assign(atom->nlocal + 1, placeholder_for(field));
  if (!has_current_grades_ || is_trial) return;

  const size_t size = grace_model_output_size(usual_.model.get(), kOutput);
  std::vector<double> values(size * part.atom_count + 1);
  const grace_status status = evaluate(usual_, [&](grace_workspace* workspace) {
    return grace_compute_domain_output(workspace, &part, kOutput, values.data(), size);
  });
  require_success(status);
  // No comparison holds for NaN, so `fix halt` would let a grade pass that has overflowed.
  std::replace_if(values.begin(), values.end(), [](double x) { return std::isnan(x); }, HUGE_VAL);
  for (size_t field = 0; field < std::min<size_t>(size, kGradeFields); ++field) {
    grades_[field].resize(atom->nlocal + 1);
    for (int k = 0; k < atom->nlocal; ++k) grades_[field][k] = values[size * k + field];
  }
  if (owes_grades_) replace_placeholders();
}

// A column of a fix pair shows by its placeholders which field it holds.
void PairGRACE::replace_placeholders() {
  owes_grades_ = false;
  bool has_replaced = false;
  for (int number = 0; number < modify->nfix; ++number) {
    const Fix& fix = *modify->fix[number];
    if (std::strcmp(fix.style, "pair") != 0) continue;
    for (int column = 0; column < std::max(fix.size_peratom_cols, 1); ++column) {
      const auto value = [&](int k) -> double& {
        return fix.size_peratom_cols ? fix.array_atom[k][column] : fix.vector_atom[k];
      };
      int here = -1, field = -1;
      for (int k = 0; k < atom->nlocal; ++k)
        for (int each = 0; each < kGradeFields; ++each)
          if (value(k) == placeholder_for(each)) here = each;
      MPI_Allreduce(&here, &field, 1, MPI_INT, MPI_MAX, world);
      for (int k = 0; field >= 0 && k < atom->nlocal; ++k) value(k) = grades_[field][k];
      has_replaced |= field >= 0;
    }
  }
  if (!has_replaced && atom->natoms)
    error->all(FLERR,
               "Pair style grace has no grades for fix pair, because all atoms are new in this "
               "step. Define fix pair after the box has been filled.");
}

void* PairGRACE::extract_peratom(const char* name, int& columns) {
  columns = 0;
  const int field = static_cast<int>(std::find(kFields, kFields + kGradeFields, name) - kFields);
  if (field == kGradeFields || !usual_.model) return nullptr;
  require_grade(field);
  if (update->whichflag && !has_current_grades_)
    error->all(FLERR, "Pair style grace computes grades only when asked. End fix pair with '" +
                          kFields[field] + " 1'.");
  owes_grades_ |= holds_placeholders_;
  return has_current_grades_ ? grades_[field].data() : nullptr;
}

}  // namespace LAMMPS_NS

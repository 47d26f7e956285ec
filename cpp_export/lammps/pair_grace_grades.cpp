// The extrapolation grades, as `fix pair` asks for them.
#include <algorithm>
#include <cmath>

#include "atom.h"
#include "error.h"
#include "pair_grace.h"
#include "update.h"

namespace LAMMPS_NS {
namespace {

constexpr const char* kOutput = "grades";
const std::string kFields[] = {"gamma", "atomic_sigma", "gmm_cluster"};  // its columns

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
void PairGRACE::update_grades(const grace_domain& part) {
  has_current_grades_ = false;
  for (int field = 0; field < kGradeFields; ++field) {
    if (!grade_flags_[field]) continue;
    require_grade(field);
    has_current_grades_ = true;
  }
  if (!has_current_grades_) return;

  const size_t size = grace_model_output_size(usual_.model.get(), kOutput);
  std::vector<double> values(size * part.atom_count + 1);
  const grace_status status = evaluate(usual_, [&](grace_workspace* workspace) {
    return grace_compute_domain_output(workspace, &part, kOutput, values.data(), size);
  });
  if (status == GRACE_BAD_STRUCTURE)  // a trial move; any other has been reported by now
    std::fill(values.begin(), values.end(), HUGE_VAL);
  else if (status != GRACE_OK)
    error->one(FLERR, "Pair style grace: " + std::string(grace_last_error()));
  // No comparison holds for NaN, so `fix halt` would let a grade pass that has overflowed.
  std::replace_if(values.begin(), values.end(), [](double x) { return std::isnan(x); }, HUGE_VAL);
  for (size_t field = 0; field < std::min<size_t>(size, kGradeFields); ++field) {
    grades_[field].resize(atom->nlocal + 1);
    for (int k = 0; k < atom->nlocal; ++k) grades_[field][k] = values[size * k + field];
  }
}

void* PairGRACE::extract_peratom(const char* name, int& columns) {
  columns = 0;
  const int field = static_cast<int>(std::find(kFields, kFields + kGradeFields, name) - kFields);
  if (field == kGradeFields || !usual_.model) return nullptr;
  require_grade(field);
  if (update->whichflag && !has_current_grades_)
    error->all(FLERR, "Pair style grace computes grades only when asked. End fix pair with '" +
                          kFields[field] + " 1'.");
  return has_current_grades_ ? grades_[field].data() : nullptr;
}

}  // namespace LAMMPS_NS
